// An array in the state has two offsets. A run reads the one on the state's side and writes the
// other, and the side changes only if no check has failed. With the caller, an offset is an index.
enum { CALLER, STATE, IMAGE };
typedef struct { int home; size_t offsets[2], size; } Place;
typedef struct { Place to, from; } FirstValue;
// A file is whole if it holds all that a state does, so that it can be the first thing loaded.
typedef struct { Place header; const Place *tensors; size_t count; int is_whole; } File;
typedef struct { const void *data; size_t size; } Array;

static char *locate(const State *state, const Place *place) {
    const char *start = place->home == IMAGE ? (const char *)image
                                             : (const char *)state->memory + state->padding;
    return (char *)start + place->offsets[state->side];
}

// Arrays start on cache lines, wherever the caller has put the state.
static uint32_t padding_for(const State *state) { return -(uintptr_t)state->memory & 63; }

static void set_ready(State *state) {
    state->model = fingerprint, state->side = 0, state->padding = padding_for(state);
#ifndef PG_NO_THREADS
    if (take_pool()) start_workers(exported.threads - 1), leave_pool();  // so that no run has to
#endif
}

static int set_first_values(State *state, const FirstValue *values, size_t count) {
    if (!state) return BAD_POINTER;
    set_ready(state);
    memset(state->memory + state->padding, 0, kept_size);
    for (const FirstValue *value = values; value < values + count; value++)
        memcpy(locate(state, &value->to), locate(state, &value->from), value->to.size);
    return 0;
}

// Running

static int are_usable(const Array *arrays, int inputs, int count) {
    for (int i = 0; i < count; i++) {
        const uintptr_t start = (uintptr_t)arrays[i].data, end = start + arrays[i].size;
        if (start == end) continue;
        if (!start) return 0;
        for (int j = 0; i >= inputs && j < i; j++) {
            const uintptr_t other = (uintptr_t)arrays[j].data;
            if (arrays[j].size && start < other + arrays[j].size && other < end) return 0;
        }
    }
    return 1;
}

static int run_once(State *state, const Array *arrays, const Place *places) {
    if (state->model != fingerprint) return NOT_INITIALIZED;
    if (state->padding != padding_for(state)) {  // it is a copy
        memmove(state->memory + padding_for(state), state->memory + state->padding, kept_size);
        state->padding = padding_for(state);
    }
    char *slots[exported.slot_count];
    for (int64_t i = 0; i <= exported.arena_slot; i++)
        slots[i] = places[i].home == CALLER ? (char *)arrays[places[i].offsets[0]].data
                                            : locate(state, places + i);
    Control control = {0};
    const int code = (int)pg_run(&exported, slots, &control);
    state->side ^= !code;
    return code;
}

// Files

// Whether `stream` is such a file. If so, it is left at the first tensor.
static int check_file(FILE *stream, const File *file) {
    const char *header = (const char *)image + file->header.offsets[0];
    for (size_t i = 0; i < file->header.size; i++) {
        const int byte = getc(stream);
        if (byte == EOF) return ferror(stream) ? FILE_ERROR : WRONG_SIZE;
        if ((char)byte != header[i]) return WRONG_MODEL;
    }
    size_t size = file->header.size;
    for (size_t i = 0; i < file->count; i++) size += file->tensors[i].size;
    const long found = fseek(stream, 0, SEEK_END) ? -1 : ftell(stream);
    if (found < 0 || fseek(stream, (long)file->header.size, SEEK_SET)) return FILE_ERROR;
    return (size_t)found == size ? 0 : WRONG_SIZE;
}

// A file that is refused leaves the state as it was. One that fails halfway leaves it unusable.
static int load_file(State *state, const File *file, const char *path) {
    if (!state || !path) return BAD_POINTER;
    if (!file->is_whole && state->model != fingerprint) return NOT_INITIALIZED;
    FILE *stream = fopen(path, "rb");
    if (!stream) return FILE_ERROR;
    int code = check_file(stream, file);
    if (!code && file->is_whole) set_ready(state);
    for (const Place *tensor = file->tensors; !code && tensor < file->tensors + file->count; tensor++)
        if (fread(locate(state, tensor), 1, tensor->size, stream) != tensor->size)
            state->model = 0, code = FILE_ERROR;
    fclose(stream);
    return code;
}

static int write_array(FILE *stream, const State *state, const Place *place) {
    return fwrite(locate(state, place), 1, place->size, stream) == place->size;
}

static int save_file(const State *state, const File *file, const char *path) {
    if (!state || !path) return BAD_POINTER;
    if (state->model != fingerprint) return NOT_INITIALIZED;
    char draft[FILENAME_MAX];
    if ((size_t)snprintf(draft, sizeof draft, "%s.partial", path) >= sizeof draft)
        return errno = ERANGE, FILE_ERROR;
    FILE *stream = fopen(draft, "wb");
    if (!stream) return FILE_ERROR;
    int is_written = write_array(stream, state, &file->header);
    for (size_t i = 0; is_written && i < file->count; i++)
        is_written = write_array(stream, state, file->tensors + i);
    is_written = is_written && !fflush(stream) && !PG_FLUSH_TO_DISK(stream);
    if (!fclose(stream) && is_written && !rename(draft, path)) return 0;
    const int cause = errno;
    remove(draft);
    return errno = cause, FILE_ERROR;
}
