"""Sources, ranges and harms that cross files. The marks are read as in test_cases.py."""

import re
import sysconfig

import numpy
import pytest

HEADERS = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"

LIBRARY = {
    "include/image.h": """
struct options { int64_t cache_bytes; };
struct image;
struct image *image_open(FILE *);
struct image *image_open_hastily(FILE *);
void *image_reserve(int64_t), *image_cache(const struct options *);
void *image_tags(uint32_t), *image_checked(int64_t), *image_required(int64_t);
void *image_unheeded(int64_t), *image_window(int64_t), *image_rows(int64_t);
char *image_title(const char *, int64_t);
""",
    "src/private.h": """
#include "../include/image.h"
struct image { int planes, depth, layers; uint16_t row; uint64_t note_bytes; int limit; };
struct span { const char *start; int64_t bytes; };
int prepare(struct image *), prepare_layers(struct image *), parse_depth(struct image *, FILE *);
int fits(int64_t), window(void);
void require(int64_t), copy_out(char *, const char *, int64_t);
void *take(size_t), *tag_table(uint32_t), *unused(int64_t), *small(const struct span *);
int64_t block_bytes(int), padded(int64_t);
""",
    "src/api.c": """
#include "private.h"
struct image *image_open(FILE *f) {
  struct { int32_t planes; uint16_t row; uint64_t note; } head;
  struct image *i = calloc(1, sizeof *i);
  if (!i || fread(&head, sizeof head, 1, f) != 1) return NULL;
  i->planes = head.planes, i->row = head.row, i->note_bytes = head.note;
  if (i->planes < 1 || i->planes > 64 || parse_depth(i, f)) return NULL;
  if (i->depth > 32) return NULL;
  return prepare(i) ? NULL : i;
}
struct image *image_open_hastily(FILE *f) {
  struct image *i = calloc(1, sizeof *i);
  if (!i || fread(&i->layers, 4, 1, f) != 1 || prepare_layers(i)) return NULL;
  if (i->layers > 8) return NULL;
  return i;
}
void *image_reserve(int64_t n) { return take(n); }  // expect: size-truncation
void *image_cache(const struct options *o) {
  return take(o->cache_bytes);  // expect: size-truncation
}
void *image_tags(uint32_t n) { return n > 1000 ? NULL : tag_table(n); }
void *image_checked(int64_t n) { return fits(n) ? take(n) : NULL; }
void *image_required(int64_t n) { require(n); return take(n); }
void *image_unheeded(int64_t n) { fits(n); return take(n); }  // expect: size-truncation
void *image_window(int64_t n) { return n > block_bytes(1) ? NULL : take(n); }
void *image_rows(int64_t n) {
  take(padded(100)); return take(padded(n));  // expect: size-truncation
}
char *image_title(const char *s, int64_t n) {
  char *t = take(n); copy_out(t, s, n); return t;  // expect: narrowing
}
""",
    "src/decode.c": """
#include "private.h"
void *take(size_t n) { return malloc(n); }
int parse_depth(struct image *i, FILE *f) { return fread(&i->depth, 4, 1, f) != 1; }
int prepare(struct image *i) {
  void *rows = take(i->planes * i->row * sizeof(float));
  void *bits = take(i->depth * i->row * sizeof(float));
  void *note = take(i->note_bytes);  // expect: size-truncation
  return !rows || !bits || !note;
}
int prepare_layers(struct image *i) {
  return !take(i->layers * sizeof(double));  // expect: size-overflow
}
void *tag_table(uint32_t n) { return take(n * 280); }
void *unused(int64_t n) { return take(n); }  // expect: narrowing
int fits(int64_t n) { return n >= 0 && n <= 1 << 20; }
void require(int64_t n) { if (n > 1 << 20) abort(); }
int64_t block_bytes(int wide) { return wide ? 4096 : 512; }
int64_t padded(int64_t n) { return (n + 15) / 16 * 16; }
void copy_out(char *to, const char *from, int64_t n) { memcpy(to, from, n); }
""",
}

MODEL = {
    "include/model.h": """
struct model { int classes, nodes, spare; double *priors; float *weights; };
struct table;
struct model *model_load(FILE *), *model_copy(const struct model *);
void *model_scores(const struct model *), *model_pairs(const struct model *);
void *model_spare(const struct model *);
void *table_open(struct table *, FILE *), *table_peek(struct table *, FILE *);
void *table_skim(struct table *, FILE *), *table_by_kind(int, uint32_t), *table_small(uint32_t);
void *table_hooked(uint32_t), *table_clamp(struct table *, FILE *), *table_fill(FILE *, int *);
void *table_split(struct table *, FILE *), *table_least(struct table *, FILE *);
""",
    "src/private.h": """
#include "../include/model.h"
struct table { uint32_t rows, slots, marks, keys, runs, tags; };
struct codec { const char *name; void *(*open)(uint32_t); };
struct tiny { void *(*open)(uint32_t); };
void *rows_of(struct table *), *slots_of(struct table *), *marks_of(struct table *);
void *open_raw(uint32_t), *open_tiny(uint32_t);
int read_slots(struct table *, FILE *), check_marks(struct table *);
void *keys_of(struct table *), *runs_of(struct table *), *tags_of(struct table *);
int read_tags(struct table *, FILE *), read_width(FILE *, int *);
extern void *(*allocate)(size_t);
""",
    "src/load.c": """
#include "private.h"
void *(*allocate)(size_t) = malloc;
static const struct codec codecs[] = {{"raw", open_raw}, {"none", NULL}};
static const struct tiny tinies[] = {{open_tiny}, {NULL}};
struct model *model_load(FILE *f) {
  struct model *m = calloc(1, sizeof *m);
  if (!m || fscanf(f, "%d %d %d", &m->classes, &m->nodes, &m->spare) != 3) return NULL;
  m->priors = malloc(m->classes * sizeof(double));  // expect: size-overflow
  m->weights = calloc(m->nodes, sizeof(float));
  return m;
}
void *table_open(struct table *t, FILE *f) {
  if (fread(&t->rows, 4, 1, f) != 1 || t->rows > 4096) return NULL;
  return rows_of(t);
}
void *table_peek(struct table *t, FILE *f) {
  if (read_slots(t, f)) return NULL;
  void *slots = slots_of(t);
  return t->slots > 64 ? NULL : slots;
}
void *table_skim(struct table *t, FILE *f) {
  if (fread(&t->marks, 4, 1, f) != 1) return NULL;
  check_marks(t);
  return marks_of(t);
}
void *table_clamp(struct table *t, FILE *f) {
  if (fread(&t->keys, 4, 1, f) != 1) return NULL;
  if (t->keys > 64) t->keys = 64;
  return keys_of(t);
}
void *table_split(struct table *t, FILE *f) {
  if (fread(&t->runs, 4, 1, f) != 1) return NULL;
  if (t->runs > 64) return runs_of(t);
  return t;
}
void *table_least(struct table *t, FILE *f) { return read_tags(t, f) ? NULL : tags_of(t); }
void *table_fill(FILE *f, int *width) { return read_width(f, width) ? NULL : malloc(*width * 8); }
void *table_by_kind(int kind, uint32_t n) { return codecs[kind].open(n); }
void *table_small(uint32_t n) { return n > 99 ? NULL : tinies[n & 1].open(n); }
void *table_hooked(uint32_t n) { return allocate(n + 8); }  // expect: size-overflow
""",
    "src/use.c": """
#include "private.h"
void *model_scores(const struct model *m) { return malloc(m->classes * sizeof(double)); }
struct model *model_copy(const struct model *m) { return malloc(m->nodes * sizeof(float)); }
void *model_pairs(const struct model *m) {
  return malloc((size_t)m->classes * m->classes);  // expect: size-overflow
}
void *model_spare(const struct model *m) {
  return malloc(m->spare * sizeof(double));  // expect: size-overflow
}
int read_slots(struct table *t, FILE *f) { return fread(&t->slots, 4, 1, f) != 1; }
int check_marks(struct table *t) { if (t->marks > 64) return -1; return 0; }
void *rows_of(struct table *t) { return malloc(t->rows * 24); }
void *slots_of(struct table *t) { return malloc(t->slots * 24); }  // expect: size-overflow
void *marks_of(struct table *t) { return malloc(t->marks * 24); }  // expect: size-overflow
int read_tags(struct table *t, FILE *f) {
  fread(&t->tags, 4, 1, f);
  if (t->tags < 16) return -1;
  return 0;
}
int read_width(FILE *f, int *width) { *width = fgetc(f); return 0; }
void *keys_of(struct table *t) { return malloc(t->keys * 24); }
void *runs_of(struct table *t) { return malloc(t->runs * 24); }  // expect: size-overflow
void *tags_of(struct table *t) { return malloc(t->tags * 24); }  // expect: size-overflow
void *open_raw(uint32_t n) { return malloc(n * 12); }  // expect: size-overflow
void *open_tiny(uint32_t n) { return malloc(n * 12); }
""",
}

PRODUCTS = {
    "include/frame.h": """
struct frame;
void *frame_new(uint32_t, uint32_t), *frame_try(int, int), *frame_tight(size_t, size_t);
void *frame_read(struct frame *, FILE *), *frame_any(uint32_t, uint32_t);
""",
    "src/private.h": """
#include "../include/frame.h"
struct frame { uint32_t w, h, layers; };
int area_fits(int, int);
void *plane(uint32_t, uint32_t), *shared(uint32_t, uint32_t), *floats(size_t, size_t);
void *pixels(struct frame *), *stack(struct frame *), *square(struct frame *);
""",
    "src/api.c": """
#include "private.h"
void *frame_new(uint32_t w, uint32_t h) {
  return (uint64_t)w * h > 1 << 26 || shared(w, h) ? NULL : plane(w, h);
}
void *frame_any(uint32_t w, uint32_t h) { return shared(w, h); }
void *frame_try(int w, int h) { return area_fits(w, h) ? malloc((size_t)w * h * 4) : NULL; }
void *frame_tight(size_t w, size_t h) { return h && w > SIZE_MAX / h ? NULL : floats(w, h); }
void *frame_read(struct frame *f, FILE *file) {
  if (fscanf(file, "%u %u %u", &f->w, &f->h, &f->layers) != 3) return NULL;
  if (!f->h || f->w > 100000000 / f->h) return NULL;
  return stack(f) && square(f) ? pixels(f) : NULL;
}
""",
    "src/planes.c": """
#include "private.h"
int area_fits(int w, int h) { return w > 0 && h > 0 && (int64_t)w * h < 1 << 28; }
void *plane(uint32_t w, uint32_t h) { return malloc((w * 3 + 1) * h); }
void *shared(uint32_t w, uint32_t h) { return malloc(w * h); }  // expect: size-overflow
void *floats(size_t w, size_t h) {
  return malloc(w * h * sizeof(float));  // expect: size-overflow
}
void *pixels(struct frame *f) { return malloc(f->w * f->h * 4); }
void *stack(struct frame *f) { return malloc(f->w * f->layers); }  // expect: size-overflow
void *square(struct frame *f) { return malloc(f->h * f->h); }  // expect: size-overflow
""",
}

COUNTS = {
    "include/list.h": """
struct list { int count; float *items; };
struct queue { int count; float *items; };
int list_grow(struct list *, FILE *), queue_load(struct queue *, FILE *);
void *list_work(const struct list *);
float list_sum(const struct list *), queue_sum(const struct queue *);
""",
    "src/private.h": """
#include "../include/list.h"
void *queue_work(const struct queue *), queue_make(struct queue *);
""",
    "src/load.c": """
#include "private.h"
int list_grow(struct list *l, FILE *f) { return fscanf(f, "%d", &l->count); }
int queue_load(struct queue *q, FILE *f) {
  if (fscanf(f, "%d", &q->count) != 1 || !queue_work(q)) return -1;
  queue_make(q);
  return 0;
}
""",
    "src/use.c": """
#include "private.h"
float list_sum(const struct list *l) { return l->items[l->count - 1]; }
void *list_work(const struct list *l) { return malloc(l->count * sizeof(float)); }
float queue_sum(const struct queue *q) { return q->items[q->count - 1]; }
void queue_make(struct queue *q) { q->items = calloc(q->count, sizeof(float)); }
void *queue_work(const struct queue *q) {
  return q->count & 1 ? malloc(q->count * sizeof(float)) : stdin;  // expect: size-overflow
}
""",
}

HANDLES = {
    "codec.h": """
struct settings { uint32_t tables, spare; };
struct window { uint32_t lines; };
struct codec { uint32_t bands, slots; struct window *window; struct settings settings; };
struct vault;
""",
    "open.c": """
#include "codec.h"
void defaults(struct settings *s, const struct settings *t) { s->tables = 4, s->spare = t->spare; }
struct codec *codec_new(uint8_t bands, uint32_t slots) {
  struct codec *c = calloc(1, sizeof *c);
  c->bands = bands + 1, c->slots = slots, c->window = calloc(1, sizeof *c->window);
  return c;
}
struct vault { uint32_t keys; };
void *vault_keys(struct vault *v) { return malloc(v->keys * 24); }
""",
    "use.c": """
#include "codec.h"
void *bands(struct codec *c) { return malloc(c->bands * 24); }
void *lines(struct codec *c) { return malloc(c->window->lines * 24); }
void *slots(struct codec *c) { return malloc(c->slots * 24); }  // expect: size-overflow
void *tables(struct settings *s) { return malloc(s->tables * 24); }  // expect: size-overflow
void *spare(struct codec *c) { return malloc(c->settings.spare * 24); }  // expect: size-overflow
""",
    "tests/run.c": """
#include "../codec.h"
void prepare(struct settings *s) { s->tables = rand() % 9; }
""",
}

NAMESAKES = {
    "a.c": """
static struct state { uint32_t count; } *state;
void a_set(uint32_t n) { state->count = n; }
void *a_make(void) { return malloc(state->count * 24); }  // expect: size-overflow
""",
    "b.c": """
static struct state { uint32_t count; } *state;
void b_set(uint8_t n) { state->count = n; }
void *b_make(void) { return malloc(state->count * 24); }
""",
}

TENSORS = {
    "include/ops.h": """
struct tensor { float *data; int rank, dims[4]; };
struct loose { void *data; const char *name; int *dims; };
void *twin(struct tensor *), *flat(struct tensor *), *counted(struct tensor *);
void *product(struct tensor *, struct tensor *), *scores(struct tensor *), *plane(struct loose *);
struct typed { int dims[4]; union { void *raw; float *f32; }; union { float *list, one; }; };
void *either(struct typed *), *scaled(struct typed *);
void *named(struct loose *), *unread(struct tensor *), grow(struct tensor *);
""",
    "src/private.h": """
#include "../include/ops.h"
int elements(const struct tensor *);
void work(void *, const void *);
""",
    "src/count.c": """
#include "private.h"
int elements(const struct tensor *t) {
  int n = 1;
  for (int i = 0; i < t->rank; i++) n *= t->dims[i];  // expect: size-overflow
  return n;
}
""",
    "src/ops.c": """
#include "private.h"
#define USE(size, data) void *out = malloc(size); work(out, data); return out
void *twin(struct tensor *t) { USE(t->dims[0] * t->dims[1] * sizeof(float), t->data); }
void *flat(struct tensor *t) {
  size_t n = 1;
  for (int i = 0; i < t->rank; i++) n *= t->dims[i];
  USE(n * sizeof(float), t->data);
}
void *counted(struct tensor *t) { USE(elements(t) * sizeof(float), t->data); }
void *plane(struct loose *t) { USE(t->dims[2] * t->dims[3], t->data); }
void *named(struct loose *t) { USE(t->dims[2] * t->dims[3], t->name); }  // expect: size-overflow
void *either(struct typed *t) { USE(t->dims[2] * t->dims[3], t->f32); }
void *scaled(struct typed *t) { USE(t->dims[2] * t->dims[3], t->list); }  // expect: size-overflow
void *unread(struct tensor *t) { USE(elements(t) * sizeof(float), 0); }  // expect: size-overflow
void *scores(struct tensor *t) {
  USE(t->dims[0] * t->dims[1] * t->dims[1], t->data);  // expect: size-overflow
}
void *product(struct tensor *a, struct tensor *b) {
  work(a->data, b->data);
  return malloc(a->dims[0] * b->dims[1]);  // expect: size-overflow
}
void grow(struct tensor *t) {
  t->data = realloc(t->data, t->dims[0] * t->dims[1]);  // expect: size-overflow
}
""",
}

HANDED_ON = {
    "include/pack.h": """
void *pack(const float *, size_t, size_t), *unpack(const char *, size_t, size_t);
void fetch(int, const char *, int64_t);
""",
    "src/api.c": """
#include "../include/pack.h"
void encode(void *, const float *, size_t, size_t), decode(float *, const char *, size_t, size_t);
void *pack(const float *in, size_t h, size_t w) {
  void *out = malloc(h * w * sizeof(float));
  encode(out, in, h, w);
  return out;
}
void *unpack(const char *key, size_t h, size_t w) {
  void *out = malloc(h * w * sizeof(float));  // expect: size-overflow
  decode(out, key, h, w);
  return out;
}
""",
    "src/planes.c": """
float sample(const float *, size_t);
void encode(void *out, const float *in, size_t h, size_t w) {
  for (size_t i = 0; i < h * w; i++) *(float *)out += sample(in, i);
}
void decode(float *out, const char *key, size_t h, size_t w) {
  for (size_t i = 0; i < h * w; i++) out[i] = *key;
}
""",
    "src/fetch.c": """
#include "../include/pack.h"
static int from_memory(const char *data, int64_t at) { return data[at]; }
static int from_file(const char *name, int64_t at) {
  return fseek(fopen(name, "r"), at, SEEK_SET);  // expect: size-truncation
}
static int (*const readers[])(const char *, int64_t) = {from_memory, from_file};
void fetch(int kind, const char *where, int64_t at) { readers[kind](where, at); }
""",
    "src/sample.c": "float sample(const float *in, size_t i) { return in[i]; }\n",
}

CALLBACKS = {
    "stream.c": """
typedef void *(*reader)(uint32_t);
static struct stream { reader few, many; void *(*allocate)(size_t); } stream;
void on_few(reader r) { stream.few = r; }
void on_many(reader r) { stream.many = r; }
void use_allocator(void *(*allocate)(size_t)) { stream.allocate = allocate; }
void *pull(uint32_t n) { return n < 99 ? stream.few(n) : stream.many(n); }
void *each(reader r) { return r(12); }
void *reserve(uint32_t n) { return stream.allocate(n + 8); }  // expect: size-overflow
""",
    "open.c": """
typedef void *(*reader)(uint32_t);
void on_few(reader), on_many(reader), use_allocator(void *(*)(size_t)), *each(reader);
static void *few(uint32_t n) { return malloc(n * 24); }
static void *many(uint32_t n) { return malloc(n * 24); }  // expect: size-overflow
static void *visit(uint32_t n) { return malloc(n * 24); }
static void *tagged(uint32_t n) { return malloc(n * 24); }
static const struct { int tag; reader handle; } chunks[] = {{1, tagged}, {2, NULL}};
void start(void) { on_few(few), on_many(many), use_allocator(malloc), each(visit); }
void *chunk(int kind, uint16_t n) { return chunks[kind].handle(n); }
""",
}

READERS = {
    "read.c": """
int read_rank(FILE *f, uint32_t *n) {
  if (fread(n, 4, 1, f) != 1) return -1;
  if (*n > 8) return -1;
  return 0;
}
int read_least(FILE *f, uint32_t *n) {
  if (fread(n, 4, 1, f) != 1) return -1;
  if (*n < 8) return -1;
  return 0;
}
uint32_t number(const uint8_t *p, unsigned bytes) {
  uint32_t n = 0;
  for (unsigned i = 0; i < bytes; i++) n = n << 8 | p[i];
  return n;
}
void low_bits(FILE *f, uint32_t *to, unsigned bits) {
  uint32_t word;
  fread(&word, 4, 1, f);
  *to = word & ((1u << bits) - 1);
}
uint32_t high_bits(FILE *f, unsigned bits) {
  uint32_t word;
  fread(&word, 4, 1, f);
  return word >> (32 - bits);
}
""",
    "use.c": """
int read_rank(FILE *, uint32_t *), read_least(FILE *, uint32_t *);
uint32_t number(const uint8_t *, unsigned), high_bits(FILE *, unsigned);
void low_bits(FILE *, uint32_t *, unsigned);
void *ranked(FILE *f) { uint32_t n; return read_rank(f, &n) ? NULL : malloc(n * 24); }
void *ample(FILE *f) {
  uint32_t n;
  return read_least(f, &n) ? NULL : malloc(n * 24);  // expect: size-overflow
}
void *two_bytes(const uint8_t *p) { return malloc(number(p, 2) * 24); }
void *four_bytes(const uint8_t *p) { return malloc(number(p, 4) * 24); }  // expect: size-overflow
void *narrow(FILE *f) { uint32_t n; low_bits(f, &n, 12); return malloc(n * 24); }
void *wide(FILE *f) {
  uint32_t n;
  low_bits(f, &n, 31);
  return malloc(n * 24);  // expect: size-overflow
}
void *top(FILE *f) { return malloc(high_bits(f, 12) * 24); }
int main(int argc, char **argv) { return !malloc(argc * sizeof *argv); }
""",
}

CYCLE = {
    "grid.c": """
static struct grid { uint32_t rows, saved; } *grid;
void grid_undo(void) { grid->rows = grid->saved; }
void grid_save(void) { grid->saved = grid->rows; }
void grid_load(FILE *f) { fread(&grid->rows, 4, 1, f); }
void *grid_rows(void) { return malloc(grid->rows * 24); }  // expect: size-overflow
void *grid_saved(void) { return malloc(grid->saved * 12); }  // expect: size-overflow
""",
}

GLOBALS = {
    "words.c": """
static int words, layers = 3;
static struct { int version, depth, spare; } options;
void load(FILE *f) { fscanf(f, "%d", &words), fread(&options.depth, 4, 1, f); }
void *by_word(void) { return malloc(words * sizeof(double)); }  // expect: size-overflow
void *by_depth(void) { return malloc(options.depth * sizeof(double)); }  // expect: size-overflow
void *by_layer(void) { return malloc(layers * sizeof(double)); }
void *by_spare(void) { return malloc(options.spare * sizeof(double)); }
""",
}

REFUSALS = {
    "include/curve.h": """
void *curve_read(FILE *), *curve_skim(FILE *), *curve_ample(FILE *), *curve_check(FILE *);
void *curve_inline(uint32_t);
""",
    "src/make.c": """
void *table_new(uint32_t n) { if (n > 65530) return NULL; return calloc(1, 64); }
void *ample_new(uint32_t n) { if (n < 2) return NULL; return calloc(1, 64); }
int count_ok(uint32_t n) { return n > 99 ? -1 : 0; }
""",
    "src/wrap.c": """
void *table_new(uint32_t);
int count_ok(uint32_t);
void *curve_new(uint32_t n) { return table_new(n); }
int header_ok(uint32_t n) { if (count_ok(n) < 0) return 0; return 1; }
""",
    "src/read.c": """
#include "../include/curve.h"
#define READ uint32_t n; if (fread(&n, 4, 1, f) != 1) return NULL
void *curve_new(uint32_t), *ample_new(uint32_t);
int header_ok(uint32_t);
static void *small_new(uint32_t n) { return n > 9 ? NULL : calloc(1, 64); }
void *curve_read(FILE *f) { READ; return curve_new(n) ? malloc(n * 24) : NULL; }
void *curve_check(FILE *f) { READ; return header_ok(n) ? malloc(n * 24) : NULL; }
void *curve_inline(uint32_t n) { return small_new(n) ? malloc(n * 24) : NULL; }
void *curve_skim(FILE *f) {
  READ;
  return curve_new(n) ? NULL : malloc(n * 24);  // expect: size-overflow
}
void *curve_ample(FILE *f) {
  READ;
  return ample_new(n) ? malloc(n * 24) : NULL;  // expect: size-overflow
}
""",
}

SETTERS = {
    "encoder.h": "struct encoder { uint32_t depth, taps, bands, lanes; void *state, *filter; };\n",
    "set.c": """
#include "encoder.h"
void set_depth(struct encoder *e, uint32_t n) { e->depth = n; }
void set_taps(struct encoder *e, uint32_t n) { e->taps = n; }
void set_bands(struct encoder *e, uint32_t n) { e->bands = n; }
void set_lanes(struct encoder *e, uint32_t n) { e->lanes = n; }
int is_valid(struct encoder *e) { if (e->bands > 8) return -1; return 0; }
int start(struct encoder *e) {
  if (e->depth > 32 || e->taps > 64) return -1;
  e->state = malloc(e->depth * 24), e->filter = malloc(e->taps * 24);
  return 0;
}
int load(struct encoder *e, FILE *f) {
  if (fread(&e->lanes, 4, 1, f) != 1 || e->lanes > 4) return -1;
  e->state = malloc(64);
  return 0;
}
""",
    "use.c": """
#include "encoder.h"
void *by_depth(struct encoder *e) { return malloc(e->depth * e->depth); }
void *by_bands(struct encoder *e) { return malloc(e->bands * 24); }  // expect: size-overflow
void *by_lanes(struct encoder *e) { return malloc(e->lanes * 24); }  // expect: size-overflow
void rush(struct encoder *e) { e->filter = malloc(e->taps * 24); }  // expect: size-overflow
""",
}

SPARSE = {
    "include/csr.h": """
struct csr { int64_t rows, spare, *starts; double *values; };
void csr_wrap(struct csr *, int64_t, int64_t *, double *), csr_hint(struct csr *, int64_t);
void csr_copy(struct csr *, const struct csr *), *csr_spare(const struct csr *);
void *csr_solve(const struct csr *, int64_t), *csr_refill(struct csr *, int64_t);
double csr_sum(const struct csr *);
void *csr_setup(struct csr *, int64_t, int64_t *, double *, int64_t);
""",
    "src/walk.c": """
#include "../include/csr.h"
void csr_wrap(struct csr *a, int64_t rows, int64_t *starts, double *values) {
  a->rows = rows, a->starts = starts, a->values = values;
}
void csr_hint(struct csr *a, int64_t spare) { a->spare = spare; }
double csr_sum(const struct csr *a) {
  double sum = 0;
  for (int64_t i = 0; i < a->rows; i++)
    for (int64_t k = a->starts[i]; k < a->starts[i + 1]; k++) sum += a->values[k];
  return sum;
}
double head(const struct csr *a, int64_t n) { return a->values[n - 1] * 2; }
""",
    "src/copy.c": """
#include "../include/csr.h"
double head(const struct csr *, int64_t);
void csr_copy(struct csr *to, const struct csr *a) {
  to->starts = malloc((a->rows + 1) * sizeof(int64_t));
  to->values = malloc(a->starts[a->rows] * sizeof(double));
}
void *csr_setup(struct csr *a, int64_t rows, int64_t *starts, double *values, int64_t spare) {
  a->rows = rows, a->starts = starts, a->values = values, a->spare = spare;
  void *work = malloc(rows * 8);
  return work ? work : malloc(spare * 8);  // expect: size-truncation
}
void *csr_spare(const struct csr *a) { return malloc(a->spare); }  // expect: size-truncation
void *csr_solve(const struct csr *a, int64_t n) { head(a, n); return malloc(n * 8); }
void *csr_refill(struct csr *a, int64_t n) {
  a->values = malloc(n * 8);  // expect: size-truncation
  return head(a, n) ? a : NULL;
}
""",
}

FOLDERS = {
    "include/api.h": "void *shown(uint32_t);\n",
    "include/detail/pool.h": "void *pooled(uint32_t);\n",
    "include/api.internal.h": "void *kept(uint32_t);\n",
    "src/core/include/bits.h": "void *packed(uint32_t);\n",
    "plugin/include/plugin.h": "void *plugged(uint32_t);\n",
    "src/all.c": """
#include "../include/api.h"
#include "../include/detail/pool.h"
#include "../include/api.internal.h"
#include "core/include/bits.h"
#include "../plugin/include/plugin.h"
void *shown(uint32_t n) { return malloc(n * 24); }  // expect: size-overflow
void *plugged(uint32_t n) { return malloc(n * 24); }  // expect: size-overflow
void *pooled(uint32_t n) { return malloc(n * 24); }
void *kept(uint32_t n) { return malloc(n * 24); }
void *packed(uint32_t n) { return malloc(n * 24); }
""",
}

SHARED_OUT = {
    "b.cc": """
#include <atomic>
static std::atomic<double> ratio{1};
void *stretched() { return malloc((size_t)(ratio * 512)); }
""",
    "a.cc": """
extern "C" void bind(const void *), query(void *);
class Shape { uint32_t rows = 4, cols = 4; public: void sync(), *by_rows(), *by_cols(); };
static const void *address(const uint32_t &n) { return &n; }
void Shape::sync() { bind(address(rows)), query(&cols); }
void *Shape::by_rows() { return malloc(rows * 24); }
void *Shape::by_cols() { return malloc(cols * 24); }  // expect: size-overflow
""",
}

VECTOR = {
    "vector.c": """
struct vector { float *items; uint32_t size, room; };
static void grow(struct vector *v, uint32_t room) {
  v->items = realloc(v->items, room * sizeof(float)), v->room = room;  // expect: size-overflow
}
static void resize(struct vector *v, uint32_t n) { v->size = n; if (n > v->room) grow(v, n); }
float last(const struct vector *v) { return v->items[v->size - 1]; }
void canvas(struct vector *pixels, uint32_t n) { resize(pixels, n); }
void *marks(struct vector *pixels, struct vector *edges) {
  resize(pixels, 8);
  return malloc(edges->size * sizeof(int));
}
""",
    "other.c": "",
}

TABLES = {
    "a.c": """
struct preset { const double *rates; const int *blocks; };
static struct plan { int block, lanes; } *plan;
extern const struct preset *low, *high;
double pick(int i) {
  plan->block = low->blocks[i], plan->lanes = high->blocks[i];
  return low->rates[i] + high->rates[i];
}
void *scratch(void) { return malloc(plan->block * plan->lanes); }
""",
    "image.h": "struct image { uint32_t depth; };\n",
    "b.c": """
#include "image.h"
struct image *image_new(const char *);
const struct image *header_in(const char *);
void *made(const char *name) { return malloc(image_new(name)->depth * 24); }
void *listed(const char *slots) {
  struct image *i;
  memcpy(&i, slots, sizeof i);
  return malloc(i->depth * 24);
}
void *mapped(const char *bytes) {
  return malloc(header_in(bytes)->depth * 24);  // expect: size-overflow
}
""",
}

CAREFUL = {
    "mul.cc": """
static size_t times(size_t a, size_t b, bool &failed) {
  size_t all = a * b;
  failed = failed || (b != 0 && all / b != a);
  return all;
}
void *volume(size_t w, size_t h, size_t d) {
  bool failed = false;
  size_t bytes = times(times(times(w, h, failed), d, failed), 16, failed);
  return failed ? NULL : malloc(bytes);
}
__attribute__((nodebug)) static int plus(int a, int b) { return a + b; }
bool inside(int at, int count, int size) { return plus(at, count) <= size; }
""",
    "a.c": """
struct image { uint32_t w, h; void **planes; };
void image_make(struct image *i, uint32_t w, uint32_t h, int bits) {
  size_t area = w * h;  // expect: size-overflow
  i->w = w, i->h = h;
  if (bits == 8) for (int z = 0; z < 3; z++) i->planes[z] = malloc(area);
  else if (bits == 16) i->planes[0] = calloc(area, 2);
  else i->planes[0] = calloc(area, 4);
}
void *image_mask(const struct image *i) { return malloc(i->w * i->h); }
struct lazy { uint32_t w, h; void *plane; };
void lazy_make(struct lazy *i, uint32_t w, uint32_t h, int now) {
  i->w = w, i->h = h;
  if (now) i->plane = malloc(w * h);  // expect: size-overflow
}
void *lazy_mask(const struct lazy *i) { return malloc(i->w * i->h); }  // expect: size-overflow
void *halve(const float *in, int rows, int cols, int levels) {
  float *out = malloc(rows * cols * sizeof(float));
  for (int r = rows, c = cols; levels--; r /= 2, c /= 2, in = out)
    for (int y = 0; y < r; y++) out[y] = in[y * c];
  return out;
}
void *reversed(const float *in, uint32_t rows, uint32_t cols) {
  uint32_t n = rows * cols;
  float *out = malloc(n * sizeof(float));
  for (uint32_t i = 0; i < n; i++) out[i] = in[n - i - 1];
  return out;
}
void *flags(const int *in, const long *dims, int rank) {
  long n = 1;
  for (int i = 0; i < rank; i++) n *= dims[i];
  char *out = malloc(n);
  for (long i = 0; i < n; i++) out[i] = in[i];
  return out;
}
size_t strip_bound(size_t indexes) { return indexes / 3 * 5; }
size_t file_bound(uint32_t blocks) { return blocks * sizeof(double); }  // expect: size-overflow
""",
}

LAYERS = {
    "include/net.h": """
struct Layer { virtual ~Layer(); virtual void *reserve(int64_t) = 0; virtual void *pad(int64_t); };
class Net { Layer *layer; public: void *run(int64_t), *warm(int); };
""",
    "src/net.cc": """
#include "../include/net.h"
void *Net::run(int64_t n) { return layer->reserve(n); }
void *Net::warm(int n) { return layer->pad(n & 7); }
""",
    "src/dense.h": """
#include "../include/net.h"
struct Dense : Layer { void *reserve(int64_t) override, *pad(int64_t) override; };
""",
    "src/dense.cc": """
#include "dense.h"
void *Dense::reserve(int64_t n) { return malloc(n); }  // expect: size-truncation
void *Dense::pad(int64_t n) { return malloc(n); }
""",
}


def write(project, files):
    for name, text in files.items():
        project.write(name, HEADERS + text)


def marks(project, files):
    lines = (
        (name, number, line)
        for name in files
        for number, line in enumerate((project.root / name).read_text().splitlines(), 1)
    )
    return {(m[1], name, n) for name, n, line in lines if (m := re.search(r"expect: (\S+)", line))}


def by_function(run):
    return {finding["evidence"]["function"]: finding for finding in run.alarms()}


def test_a_library_is_judged_as_a_whole(project):
    write(project, LIBRARY)
    run = project.check()
    found = [(f["rule"], f["location"]["path"], f["location"]["line"]) for f in run.findings()]
    expected = marks(project, LIBRARY)
    assert expected <= set(found)
    assert sorted(f for f in found if f[0] != "narrowing") == sorted(
        mark for mark in expected if mark[0] != "narrowing"
    )
    trace = by_function(run)["prepare"]["trace"]
    assert [(step["location"]["path"], step["text"]) for step in trace] == [
        ("src/api.c", "read by fread, as note"),
        ("src/api.c", "stored in image::note_bytes"),
        ("src/decode.c", "only 32 bits are kept: 4294967296 becomes 0"),
        ("src/decode.c", "it reaches malloc"),
    ]

    for api, warned in [("unused", {"unused"}), ("src/private.h", {"unused", "tag_table"})]:
        functions = set(by_function(project.check("--api", api)))
        assert functions - {"prepare", "prepare_layers"} == warned


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(MODEL, id="fields and pointers"),
        pytest.param(PRODUCTS, id="tested products"),
        pytest.param(COUNTS, id="counts of arrays"),
        pytest.param(HANDLES, id="fields that the project sets"),
        pytest.param(NAMESAKES, id="two structs of one name"),
        pytest.param(TENSORS, id="shapes of tensors"),
        pytest.param(HANDED_ON, id="lengths that a callee shows"),
        pytest.param(CALLBACKS, id="callbacks"),
        pytest.param(READERS, id="readers of narrow numbers"),
        pytest.param(CYCLE, id="fields that copy each other"),
        pytest.param(GLOBALS, id="globals that are read into"),
        pytest.param(REFUSALS, id="callees that refuse with null, or through another"),
        pytest.param(SETTERS, id="setters, and the test at the start"),
        pytest.param(SPARSE, id="views of sparse arrays"),
        pytest.param(FOLDERS, id="private headers under include"),
        pytest.param(SHARED_OUT, id="fields that are handed to a library"),
        pytest.param(VECTOR, id="a vector of the project's own"),
        pytest.param(TABLES, id="what only looks like a source"),
        pytest.param(CAREFUL, id="flags, branches and rounds"),
        pytest.param(LAYERS, id="virtual calls", marks=pytest.mark.slow),
    ],
)
def test_each_mark_of_a_project_holds(project, files):
    write(project, files)
    assert project.alarms() == sorted(marks(project, files))


def test_without_an_include_folder_what_nothing_calls_is_public(project):
    files = {
        "grid.h": "void *cells(int64_t), *rows(int64_t), *tested(int64_t);\n"
        "static inline void *idle(int64_t n) { return malloc(n); }\n",
        "grid.c": '#include "grid.h"\n'
        "void *cells(int64_t n) { return malloc(n); }\n"
        "void *tested(int64_t n) { return malloc(n); }\n",
        "rows.c": '#include "grid.h"\nvoid *rows(int64_t n) { return n > 9 ? 0 : cells(n); }\n',
        "tests/run.c": '#include "../grid.h"\nint main(void) { return !tested(4); }\n',
    }
    write(project, files)
    assert set(by_function(project.check())) == {"idle", "tested"}
    assert set(by_function(project.check("grid.c"))) == {"idle", "tested", "cells"}


def test_a_constructor_that_the_compiler_made_is_no_source(project):
    text = """
struct Name { Name(); Name(const Name &); };
struct Grid { Name name; int64_t cells = 9; %s };
static Grid first;
static void *make(const Grid &grid) { return malloc(grid.cells); }
void *fresh() { static Grid copy = first; return make(copy); }
"""
    project.write("a.cc", HEADERS + text % "")
    assert project.alarms() == []
    project.write("a.cc", HEADERS + text % "Grid() {} Grid(const Grid &g) : cells(g.cells) {}")
    assert [rule for rule, *_ in project.alarms()] == ["size-truncation"]


def test_two_programs_may_define_one_name_differently(project):
    files = {
        "a.c": "void *make(int64_t few) { return malloc(few); }\n",
        "b.c": "void *make(int x, int y, int64_t many) { return malloc(many); }\n",
    }
    write(project, files)
    firsts = [finding["trace"][0] for finding in project.check().alarms()]
    assert sorted((step["location"]["path"], step["text"]) for step in firsts) == [
        ("a.c", "the caller of make supplies few"),
        ("b.c", "the caller of make supplies many"),
    ]


def test_a_number_that_is_handed_back_comes_from_what_set_it(project):
    text = """
int unpack(FILE *, const char *, ...), option(void *, int, ...);
void *scanned(FILE *f, int *n) { fscanf(f, "%d", n); return malloc(*n * 24); }
void *given(int *n) { return malloc(*n * 24); }
void *unpacked(FILE *f) { int n; unpack(f, "i", &n); return malloc(n * 24); }
void *asked(void *codec) { int n; option(codec, 7, &n); return malloc(n * 24); }
"""
    write(project, {"a.c": text, "b.c": "int option(void *codec, int key, ...) { return key; }\n"})
    firsts = {name: f["trace"][0]["text"] for name, f in by_function(project.check()).items()}
    assert firsts == {
        "scanned": "parsed by fscanf",
        "given": "the caller of given supplies n",
        "unpacked": "parsed by unpack",
    }


def test_a_fault_in_a_test_program_ranks_below_one_in_the_library(project):
    files = {
        "tests/run.c": "int main(int c, char **v) { return !malloc(atoi(v[1]) * atoi(v[2])); }\n",
        "zone.c": "void *zone(uint32_t n) { return malloc(n * 24); }\n",
    }
    write(project, files)
    assert list(by_function(project.check())) == ["zone", "main"]


def test_a_doubled_size_ranks_below_a_scaled_one(project):
    text = "void *%s(uint32_t n) { return malloc(n * %d); }\n"
    write(project, {"a.c": text % ("twice", 2) + text % ("wide", 24)})
    assert list(by_function(project.check())) == ["wide", "twice"]


def test_a_count_of_blocks_ranks_below_a_count_of_bytes(project):
    text = "void *%s(int64_t n) { return malloc(%s); }\n"
    write(project, {"a.c": text % ("blocks", "(n + 511) / 512") + text % ("bytes", "n + 511")})
    assert list(by_function(project.check())) == ["bytes", "blocks"]


def test_an_allocator_with_no_body_is_named_by_a_flag(project):
    project.write("a.c", "void *grab(size_t);\nvoid *f(uint32_t n) { return grab(n + 1); }\n")
    assert project.alarms() == []
    assert project.alarms("--allocator", "grab") == [("size-overflow", "a.c", 4)]


def test_example_values_are_ones_that_the_callers_allow(project):
    files = {
        "a.c": "void *table(size_t, size_t);\n"
        "void *f(size_t rows, uint8_t wide) { return table(rows, wide); }\n",
        "b.c": "void *table(size_t rows, size_t wide) { return malloc(rows * wide); }\n",
    }
    write(project, files)
    (finding,) = project.check().alarms()
    rows, wide = finding["evidence"]["factors"]
    assert wide <= 255
    assert rows < 2**32 <= rows * wide


@pytest.mark.slow
def test_numpy_calls_allocate_and_measure(project):
    project.write(
        "a.c",
        b"#include <Python.h>\n#include <numpy/arrayobject.h>\n"
        b"PyObject *square(PyArrayObject *a) {\n"
        b"  npy_intp dims[] = {PyArray_DIM(a, 0) * PyArray_DIM(a, 0)};\n"
        b"  return PyArray_SimpleNew(1, dims, NPY_FLOAT);\n}\n"
        b"void *same(PyArrayObject *a) {"
        b" return malloc(PyArray_SIZE(a) * PyArray_ITEMSIZE(a)); }\n",
    )
    (finding,) = project.check(
        "-I", numpy.get_include(), "-I", sysconfig.get_path("include")
    ).alarms()
    assert (finding["location"]["line"], finding["evidence"]["use"]) == (4, "allocation")
