#include "json.h"

#include <string.h>

static const char *skip_space(const char *at)
{
    return at + strspn(at, " \t\r\n");
}

/* From an opening quote to the closing one; NULL if there is none. */
static const char *closing_quote(const char *at)
{
    for (at++; *at != '"'; at++)
        if (!*at || (*at == '\\' && !*++at))
            return NULL;
    return at;
}

/* To the comma or brace that ends a value. */
static const char *skip_value(const char *at)
{
    for (int depth = 0; *at; at++) {
        if (*at == '"' && !(at = closing_quote(at)))
            return NULL;
        if (depth == 0 && (*at == ',' || *at == '}'))
            return at;
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    }
    return NULL;
}

static const char *field(const char *at, const char *name)
{
    at = skip_space(at);
    for (char opener = '{'; at && *at == opener; opener = ',') {
        const char *key = skip_space(at + 1), *end = *key == '"' ? closing_quote(key) : NULL;

        if (!end || *(at = skip_space(end + 1)) != ':')
            return NULL;
        at = skip_space(at + 1);
        if ((size_t)(end - key - 1) == strlen(name) && !memcmp(key + 1, name, strlen(name)))
            return at;
        at = skip_value(at);
    }
    return NULL;
}

/* Returns what follows a whole number of at most `most`, or NULL. */
static const char *read_number(const char *at, uint64_t most, uint64_t *number)
{
    const char *start = at;

    for (*number = 0; *at >= '0' && *at <= '9'; at++)
        if (__builtin_mul_overflow(*number, 10, number) || __builtin_add_overflow(*number, *at - '0', number))
            return NULL;
    if (at == start || *number > most)
        return NULL;
    at = skip_space(at);
    return *at == ',' || *at == '}' || *at == ']' ? at : NULL;
}

bool json_is_true(const char *object, const char *name)
{
    const char *at = field(object, name);

    return at && strncmp(at, "true", 4) == 0;
}

bool json_number(const char *object, const char *name, uint64_t most, uint64_t *number)
{
    const char *at = field(object, name);

    return at && read_number(at, most, number);
}

bool json_text(const char *object, const char *name, char *text, size_t room)
{
    const char *at = field(object, name), *end = at && *at == '"' ? closing_quote(at) : NULL;

    if (!end)
        return false;
    size_t length = (size_t)(end - at - 1) < room ? (size_t)(end - at - 1) : room - 1;
    memcpy(text, at + 1, length);
    text[length] = '\0';
    return true;
}

bool json_numbers(const char *object, const char *name, uint32_t most, uint32_t *numbers, size_t room,
                  size_t *count)
{
    const char *at = field(object, name);
    uint64_t number;

    *count = 0;
    if (!at || *at != '[')
        return false;
    if (*skip_space(at + 1) == ']')
        return true;
    do {
        if (!(at = read_number(skip_space(at + 1), most, &number)))
            return false;
        if (*count < room)
            numbers[(*count)++] = (uint32_t)number;
    } while (*at == ',');
    return *at == ']';
}
