/* cffi reads this file, so it holds declarations only. Every field has 64 bits, so that the layout
 * is the same in a 32-bit process. */

#define OC_MAX_RANK 64

typedef struct {
  int64_t rank, axis, item_size;
  int64_t dims[OC_MAX_RANK];
} oc_shape;

typedef struct {
  /* What unchecked arithmetic gives. */
  uint64_t as_size;
  int64_t as_ptrdiff, as_int;
  /* Whether opcheck.h accepts it. */
  int64_t fits_size, fits_ptrdiff;
} oc_quantity;

typedef struct {
  oc_quantity count, bytes, outer, mid, inner;
} oc_shape_answer;

/* The axis must be valid. */
void oc_probe_shape(const oc_shape *shape, oc_shape_answer *answer);
