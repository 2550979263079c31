// Regions: their contents, and what a step changed in them.
#include "verbs_player.h"

// Unregistered bytes on both sides, so that work that runs over an end is seen and harms nothing.
enum { MARGIN = 4096, ALIGNMENT = 4096 };

// The high bits name the region, so that a copy from another changes every byte that it reaches.
static uint8_t original_byte(const struct object *object, uint32_t offset) {
    return (object - objects + 1) << 3 | offset * 2654435761u >> 29;
}

uint64_t original_word(const struct object *object, uint32_t offset) {
    uint64_t word;
    for (size_t i = 0; i < sizeof word; i++)
        ((uint8_t *)&word)[i] = original_byte(object, offset + i);
    return word;
}

bool register_region(struct object *object, uint32_t size, uint32_t access) {
    object->size = size + 2 * MARGIN;
    object->original = malloc(object->size);
    if (!object->original || posix_memalign((void **)&object->bytes, ALIGNMENT, object->size))
        refuse("out of memory");
    for (uint32_t at = 0; at < object->size; at++)
        object->original[at] = original_byte(object, at - MARGIN);
    memcpy(object->bytes, object->original, object->size);
    if (!(object->mr = ibv_reg_mr(object->pd, object->bytes + MARGIN, size, access)))
        return false;
    object->address = (uintptr_t)object->mr->addr;
    object->lkey = object->mr->lkey;
    object->rkey = object->mr->rkey;
    return true;
}

void expect_header(struct object *region, uint32_t offset) {
    if (region->header_count == MAX_HEADERS)
        refuse("more than %d receives for datagrams in one region", MAX_HEADERS);
    if (MARGIN + offset + HEADER_SIZE <= region->size)
        region->headers[region->header_count++] = MARGIN + offset;
}

// Puts the original bytes back afterwards, so that each step's changes stand alone.
void report_changed_bytes(struct object *region) {
    uint8_t *bytes = region->bytes, *original = region->original;
    // A header holds the machine's addresses, so it cannot be compared.
    for (uint32_t i = 0; i < region->header_count; i++)
        memcpy(bytes + region->headers[i], original + region->headers[i], HEADER_SIZE);
    if (!memcmp(bytes, original, region->size))
        return;
    int first = 0, end = region->size;
    while (bytes[first] == original[first])
        first++;
    while (bytes[end - 1] == original[end - 1])
        end--;
    uint32_t hash = 0;
    for (int at = first; at < end; at++)
        hash = (hash + bytes[at]) * 2654435761u + (hash >> 15);
    report(region, BYTES, "bytes %d..%d sum=%04x", first - MARGIN, end - MARGIN, hash >> 16);
    memcpy(bytes + first, original + first, end - first);
}
