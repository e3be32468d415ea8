// Offsets that cut `total` entries into spans. The last offset may be left out.

typedef struct {
  global const void* values;
  long wide, count, total;
} Offsets;

#define OFFSETS global const void *offsets, long wide_offsets, long offset_count, long total
#define OFFSETS_GIVEN {offsets, wide_offsets, offset_count, total}

INLINE long offset_at(const Offsets* offsets, long position) {
  return position < offsets->count ? load_index(offsets->values, offsets->wide, position)
                                   : offsets->total;
}

// Whether they start at 0 and end at the total. With `find_span` on each span, that is all.
INLINE bool has_sound_ends(const Offsets* offsets, long spans) {
  return offset_at(offsets, 0) == 0 && offset_at(offsets, spans) == offsets->total;
}

// Whether the span lies within the entries.
INLINE bool find_span(const Offsets* offsets, long span, long* begin, long* end) {
  *begin = offset_at(offsets, span);
  *end = offset_at(offsets, span + 1);
  return 0 <= *begin && *begin <= *end && *end <= offsets->total;
}

// Whether this work item's share of all the checks passes.
INLINE bool is_share_sound(const Offsets* offsets, long spans) {
  bool is_sound = get_global_id(0) != 0 || has_sound_ends(offsets, spans);
  long begin, end;
  FOR_EACH_ITEM(span, spans) is_sound &= find_span(offsets, span, &begin, &end);
  return is_sound;
}
