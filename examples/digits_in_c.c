// Trains the classifier that digits_in_c.py exports, and goes on from its last run if there was one.
#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

static void require(int code) {
    if (code == DIGITS_OK) return;
    fprintf(stderr, "%s\n", digits_error(code));
    exit(1);
}

int main(void) {
    static digits_state state;
    require(digits_init(&state));
    const int loaded = digits_load(&state, "digits.state");
    if (loaded != DIGITS_FILE_ERROR) require(loaded);

    // Each batch arrives on the standard input, as it might from a sensor.
    float images[DIGITS_IN_IMAGES_LENGTH], loss;
    int64_t labels[DIGITS_IN_LABELS_LENGTH];
    while (fread(images, sizeof images, 1, stdin) && fread(labels, sizeof labels, 1, stdin)) {
        require(digits_run(&state, images, labels, &loss));
        printf("%.9g\n", loss);
    }
    require(digits_save(&state, "digits.state"));
}
