// find_ids and assign_ids: linear probing in slots of an id and its row.
#include "runtime/parallel.h"

namespace dispatch {
namespace {

constexpr int64_t kEmpty = 0;

struct Slot {
  int64_t id;
  int64_t row;
};

class Slots {
 public:
  explicit Slots(const Call& call) : salt_(call["salt"].integer()) {
    const Array array = call["slots"].array();
    require(array.has_direct_rows() && array.itemsize == 8 && array.shape[1] == 2 &&
                array.shape[0] > 0 && array.shape[0] <= UINT32_MAX,
            "slots");
    data_ = array.data, count_ = array.shape[0], stride_ = array.strides[0];
  }

  DISPATCH_INLINE Slot operator[](int64_t at) const { return read<Slot>(data_ + at * stride_); }
  DISPATCH_INLINE void set(int64_t at, Slot slot) const { write(data_ + at * stride_, slot); }

  // The slot that has `id`, or else the empty one where it would go, or else -1.
  DISPATCH_INLINE int64_t slot_for(int64_t id, int64_t home) const {
    int64_t at = home;
    do {
      const Slot slot = (*this)[at];
      if ((slot.id == id) | (slot.row == kEmpty)) return at;
      at = next(at);
    } while (at != home);
    return -1;
  }

  // Later ids move up, so that no marker is left to slow a table down under churn.
  void take_out(int64_t gap) const {
    set(gap, {});
    for (int64_t at = next(gap); (*this)[at].row != kEmpty; at = next(at)) {
      if (distance(home_of((*this)[at].id), at) < distance(gap, at)) continue;
      set(gap, (*this)[at]);
      set(gap = at, {});
    }
  }

  // Calls body(position, id, home) in order, with the slots of later ids on their way from memory.
  template <class Id, class Body>
  DISPATCH_INLINE void visit(const void* ids, int64_t first, int64_t last, Body body) const {
    constexpr int64_t kAhead = 32;
    int64_t homes[kAhead];
    const auto fetch = [&](int64_t position) DISPATCH_LAMBDA {
      const int64_t home = homes[position & (kAhead - 1)] = home_of(read_once<Id>(ids, position));
      const uintptr_t address = reinterpret_cast<uintptr_t>(data_) + home * stride_;
      prefetch(address);
      prefetch(address + 2 * sizeof(Slot));  // A run often crosses into the next line.
    };
    for (int64_t position = first; position < std::min(last, first + kAhead); ++position) {
      fetch(position);
    }
    for (int64_t position = first; position < last; ++position) {
      const int64_t home = homes[position & (kAhead - 1)];
      if (position + kAhead < last) fetch(position + kAhead);
      body(position, read_once<Id>(ids, position), home);
    }
  }

 private:
  // `home_of` in the core.
  DISPATCH_INLINE int64_t home_of(int64_t id) const {
    uint64_t bits = id ^ salt_;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return ((bits ^ bits >> 31) >> 32) * count_ >> 32;
  }
  DISPATCH_INLINE int64_t next(int64_t at) const { return at + 1 == count_ ? 0 : at + 1; }
  int64_t distance(int64_t from, int64_t to) const { return to - from + (to < from ? count_ : 0); }

  uint8_t* data_;
  int64_t count_, stride_, salt_;
};

constexpr double kNanosecondsPerId = 8;

template <class Id>
void find(const Slots slots, const void* ids, int64_t first, int64_t last, int64_t* rows) {
  slots.visit<Id>(ids, first, last, [&](int64_t position, int64_t id, int64_t home) {
    const int64_t at = slots.slot_for(id, home);
    rows[position] = at < 0 ? kEmpty : slots[at].row;
  });
}

template <class Id>
void assign(const Slots slots, const void* ids, const Integers rows) {
  slots.visit<Id>(ids, 0, rows.count, [&](int64_t position, int64_t id, int64_t home) {
    const int64_t at = slots.slot_for(id, home), row = rows[position];
    if (row != kEmpty) {
      if (at < 0) throw InvalidInput{};
      slots.set(at, {id, row});
    } else if (at >= 0 && slots[at].row != kEmpty) {
      slots.take_out(at);
    }
  });
}

class FindIds : public Runner {
 public:
  explicit FindIds(Value settings) : threads_(settings.at("threads").integer()) {}

  void run(Call& call) const override {
    const Slots slots(call);
    const Integers ids = call["ids"].integers();
    const Array shaped = call["ids"].array();
    auto* rows =
        reinterpret_cast<int64_t*>(call.result(Dtype::kInt64, shaped.shape, shaped.ndim).data);
    const auto find_some = ids.wide ? find<int64_t> : find<int32_t>;
    Schedule(threads_, kNanosecondsPerId * ids.count)
        .run_ranges(ids.count, kCacheLine / 8, [&](int64_t first, int64_t last) {
          find_some(slots, ids.data, first, last, rows);
        });
  }

 private:
  int threads_;
};

// On one thread, since where an id lands depends on those before it.
class AssignIds : public Runner {
 public:
  explicit AssignIds(Value) {}

  void run(Call& call) const override {
    const Slots slots(call);
    const Integers ids = call["ids"].integers(), rows = call["rows"].integers();
    require(rows.count == ids.count, "a row for each id");
    const auto assign_all = ids.wide ? assign<int64_t> : assign<int32_t>;
    Schedule(1, kNanosecondsPerId * ids.count).run_alone([&] {
      assign_all(slots, ids.data, rows);
    });
  }
};

[[maybe_unused]] const bool registered =
    register_runner<FindIds>("find_ids") && register_runner<AssignIds>("assign_ids");

}  // namespace
}  // namespace dispatch
