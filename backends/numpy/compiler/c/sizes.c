// Makes a program's tables ready for one call's sizes. formulas.py writes the code.
typedef struct { int64_t words, given, steps, patches, code[]; } Formulas;

// A count of terms; then for each a coefficient, a count of factors, and where those lie.
static int64_t polynomial(const int64_t **code, const int64_t *values) {
    const int64_t *next = *code;
    int64_t total = 0;
    for (int64_t terms = *next++; terms > 0; terms--) {
        int64_t term = *next++;
        for (int64_t factors = *next++; factors > 0; factors--) term *= values[*next++];
        total += term;
    }
    *code = next;
    return total;
}

// The values follow the words. The first are given, and each step adds one.
void pg_fill(const Formulas *formulas, int64_t *words) {
    const int64_t *code = formulas->code;
    int64_t *values = words + formulas->words;
    for (int64_t step = 0; step < formulas->steps; step++) {
        int64_t kind = *code++, operands = *code++, result = polynomial(&code, values);
        while (--operands > 0) {
            int64_t other = polynomial(&code, values);
            if (kind == SIZE_QUOTIENT) result = result / other - (result % other < 0);  // other > 0
            else if (other > result) result = other;
        }
        values[formulas->given + step] = result;
    }
    for (int64_t i = 0; i < formulas->patches; i++, code += 2) words[code[0]] = values[code[1]];
    for (size_t i = 0; i < offsetof(Program, whole) / sizeof *words; i++) words[i] += (intptr_t)words;
}
