// Lists of words, and finding a value by one.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace dispatch::guard {

// A vector that allocates only for a large call.
class Words {
 public:
  Words() = default;
  Words(const Words&) = delete;

  void push(uint64_t word) {
    if (__builtin_expect(end_ == limit_, 0)) grow();
    *end_++ = word;
  }
  void push(const void* address) { push(reinterpret_cast<uintptr_t>(address)); }

  size_t size() const { return end_ - data_; }
  uint64_t operator[](size_t at) const { return data_[at]; }
  const uint64_t* begin() const { return data_; }
  const uint64_t* end() const { return end_; }

  bool equals(const std::vector<uint64_t>& other) const {
    if (other.size() != size()) return false;
    // Word by word: a wider load would wait for the stores that have just written them.
    for (size_t at = 0; at < other.size(); ++at) {
      if (data_[at] != other[at]) return false;
    }
    return true;
  }

  uint64_t hash() const {
    uint64_t sum = 0;
    for (const uint64_t word : *this) sum = (sum << 7 | sum >> 57) + word;
    return (sum ^ sum >> 32) * 0x9E3779B97F4A7C15;
  }

 private:
  static constexpr size_t kInline = 64;

  __attribute__((noinline)) void grow() {
    std::unique_ptr<uint64_t[]> larger(new uint64_t[4 * size()]);
    limit_ = larger.get() + 4 * size();
    end_ = std::copy(data_, end_, larger.get());
    data_ = (allocated_ = std::move(larger)).get();
  }

  uint64_t inline_[kInline];
  std::unique_ptr<uint64_t[]> allocated_;
  uint64_t *data_ = inline_, *end_ = inline_, *limit_ = inline_ + kInline;
};

// A hash table that only grows, so threads read it without a lock. They add to it one at a time.
template <class Value>
class Index {
 public:
  const Value* find(const Words& key) const {
    const uint64_t hash = key.hash();
    const Node* node = heads_[hash >> (64 - kBits)].load(std::memory_order_acquire);
    for (; node; node = node->next) {
      if (node->hash == hash && key.equals(node->key)) return &node->value;
    }
    return nullptr;
  }

  const Value* add(const Words& key, Value value) {
    const uint64_t hash = key.hash();
    auto& head = heads_[hash >> (64 - kBits)];
    nodes_.emplace_back(new Node{hash, head.load(), {key.begin(), key.end()}, std::move(value)});
    head.store(nodes_.back().get(), std::memory_order_release);
    return &nodes_.back()->value;
  }

 private:
  static constexpr int kBits = 9;

  struct Node {
    uint64_t hash;
    const Node* next;
    std::vector<uint64_t> key;
    Value value;
  };

  std::atomic<const Node*> heads_[1 << kBits] = {};
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace dispatch::guard
