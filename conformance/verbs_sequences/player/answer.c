// Gathers a step's answer from both processes, and prints it in a fixed order.
#include "verbs_player.h"

#include <stdarg.h>

enum { MAX_PARTS = 512 };

static struct {
    char result[512];
    int count;
    struct part {
        long rank;
        char text[96];
    } parts[MAX_PARTS];
} *answer;

void start_answers(void) {
    answer = shared_zeros(sizeof *answer);
}

void say(const char *format, ...) {
    size_t used = strlen(answer->result);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(answer->result + used, sizeof answer->result - used, format, arguments);
    va_end(arguments);
}

void say_result(int error) {
    // Some providers return -1 and set errno, where the manual has them return the number.
    say("%s", error ? errno_name(error == -1 ? errno : abs(error)) : "ok");
}

void report(const struct object *object, enum topic topic, const char *format, ...) {
    if (answer->count == MAX_PARTS)
        refuse("the answer has more than %d parts", MAX_PARTS);
    struct part *part = &answer->parts[answer->count];
    long place = object ? object - objects : MAX_OBJECTS;
    part->rank = (place * (CM_EVENTS + 1) + topic) * MAX_PARTS + answer->count++;
    int used = sprintf(part->text, "%s ", object ? object->name : "device");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(part->text + used, sizeof part->text - used, format, arguments);
    va_end(arguments);
}

int report_count(void) {
    return answer->count;
}

static int by_rank(const void *one, const void *other) {
    return ((const struct part *)one)->rank - ((const struct part *)other)->rank;
}

void print_answer(void) {
    qsort(answer->parts, answer->count, sizeof *answer->parts, by_rank);
    fputs(answer->result, stdout);
    for (int i = 0; i < answer->count; i++)
        printf("; %s", answer->parts[i].text);
    putchar('\n');
    answer->count = *answer->result = 0;
}
