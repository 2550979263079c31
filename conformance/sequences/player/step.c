// Splits a line into arguments, and hands them out.
#include "player.h"

struct step split_step(char *line) {
    struct step step = {.next_word = 1};
    for (char *word; (word = strsep(&line, " "));) {
        if (step.word_count + step.key_count == MAX_WORDS)
            refuse("more than %d words", MAX_WORDS);
        if (step.word_count && strchr(word, '='))
            step.keys[step.key_count++] = word;
        else
            step.words[step.word_count++] = word;
    }
    return step;
}

uint32_t to_number(const char *text, uint32_t limit) {
    char *end;
    unsigned long long value = strtoull(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
    if (*text < '0' || *text > '9' || *end || value > limit)
        refuse("'%s' is not a number from 0 to %u", text, limit);
    return value;
}

const char *take_word(struct step *step, const char *fallback) {
    if (step->next_word < step->word_count)
        return step->words[step->next_word++];
    if (!fallback)
        refuse("an argument is missing");
    return fallback;
}

uint32_t take_number(struct step *step, const char *fallback, uint32_t limit) {
    return to_number(take_word(step, fallback), limit);
}

uint32_t take_choice(struct step *step, const char *fallback, const struct choice *choices) {
    const char *word = take_word(step, fallback);
    char known[128] = "";
    for (; choices->name; choices++) {
        if (!strcmp(word, choices->name))
            return choices->value;
        strcat(strcat(known, choices->name), ", ");
    }
    if (*word < '0' || *word > '9')
        refuse("'%s' is not one of %sor a number", word, known);
    return to_number(word, UINT16_MAX);
}

uint32_t take_key(struct step *step, const char *key, uint32_t fallback, uint32_t limit) {
    size_t length = strlen(key);
    for (int i = 0; i < step->key_count; i++) {
        const char *word = step->keys[i];
        if (word && !strncmp(word, key, length) && word[length] == '=') {
            step->keys[i] = NULL;
            return to_number(word + length + 1, limit);
        }
    }
    return fallback;
}

void finish_step(struct step *step) {
    if (step->next_word < step->word_count)
        refuse("unexpected argument '%s'", step->words[step->next_word]);
    for (int i = 0; i < step->key_count; i++)
        if (step->keys[i])
            refuse("unexpected argument '%s'", step->keys[i]);
}
