// The table of objects, and the arguments that name them.
#include "verbs_player.h"

#include <ctype.h>

struct object *objects;
bool in_second_process, names_missing;

bool is_in_second_process(const char *name) {
    return isupper((unsigned char)*name);
}

bool is_own(const struct object *object) {
    return is_in_second_process(object->name) == in_second_process;
}

struct object *qp_numbered(uint32_t qp_num) {
    for (struct object *object = objects; *object->name; object++)
        if (object->kind == QP && object->qp_num == qp_num)
            return object;
    return NULL;
}

// The entry with that name, or else the first free one.
static struct object *entry(const char *name) {
    if (!isalpha((unsigned char)*name) || strlen(name) >= sizeof objects->name)
        refuse("'%s' is not a letter and up to 14 more characters", name);
    struct object *object = objects;
    while (*object->name && strcmp(object->name, name))
        object++;
    return object;
}

struct object *new_object(struct step *step, enum kind kind) {
    const char *name = take_word(step, NULL);
    struct object *object = entry(name);
    if (*object->name)
        refuse("'%s' is taken", name);
    if (object == objects + MAX_OBJECTS)
        refuse("more than %d objects", MAX_OBJECTS);
    strcpy(object->name, name);
    object->kind = kind;
    return object;
}

struct object *any_object(const char *name, enum kind kinds) {
    struct object *object = entry(name);
    if (*object->name && !(object->kind & kinds))
        refuse("'%s' is the wrong kind of object", name);
    if (object->alive || object->address || object->qp_num)
        return object;
    names_missing = true;
    return NULL;
}

struct object *own_object(const char *name, enum kind kinds) {
    if (is_in_second_process(name) != in_second_process)
        refuse("'%s' is in the other process", name);
    struct object *object = any_object(name, kinds);
    if (object && object->alive)
        return object;
    names_missing = true;
    return NULL;
}

bool ready_to_run(struct step *step) {
    finish_step(step);
    if (names_missing)
        say("skipped");
    return !names_missing;
}

const char *take_text(struct step *step, const char *key, const char *fallback) {
    for (char **word = step->keys; word < step->keys + step->key_count; word++) {
        const char *value = *word ? strchr(*word, '=') + 1 : NULL;
        if (value && value == *word + strlen(key) + 1 && !strncmp(*word, key, strlen(key))) {
            *word = NULL;
            return value;
        }
    }
    return fallback;
}

bool take_flag(struct step *step, const char *word) {
    for (int i = step->next_word; i < step->word_count; i++) {
        if (!strcmp(step->words[i], word)) {
            step->words[i] = step->words[--step->word_count];
            return true;
        }
    }
    return false;
}

uint32_t take_access(struct step *step, const char *fallback) {
    // In the order of the IBV_ACCESS bits: local write, remote write, read and atomic, bind.
    const char *letters = "lwrab", *text = take_text(step, "access", fallback);
    if (isdigit((unsigned char)*text))
        return to_number(text, INT32_MAX);
    uint32_t access = 0;
    for (; *text; text++) {
        if (!strchr(letters, *text))
            refuse("access is a number, or some of the letters %s", letters);
        access |= 1 << (strchr(letters, *text) - letters);
    }
    return access;
}
