/* Reads fields of one JSON object in place. It allocates nothing, and skips fields that it does not know. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each takes a text that ends in NUL, and returns false if the field is absent or of another kind. */
bool json_is_true(const char *object, const char *name);
bool json_number(const char *object, const char *name, uint64_t most, uint64_t *number);
/* Escapes are left as they are, and a text that does not fit is cut. */
bool json_text(const char *object, const char *name, char *text, size_t room);
/* Numbers past `room` are ignored. */
bool json_numbers(const char *object, const char *name, uint32_t most, uint32_t *numbers, size_t room,
                  size_t *count);
