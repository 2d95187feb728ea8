// predator_prey_misfit of programs.py, and its gradient. STEPS and DT are given to the compiler.
typedef struct { double prey, predators; } Pair;

static Pair stages[STEPS][4], errors[STEPS];

static inline Pair plus(Pair y, double h, Pair k) {
    return (Pair){y.prey + h * k.prey, y.predators + h * k.predators};
}

static inline Pair times(double h, Pair k) { return (Pair){h * k.prey, h * k.predators}; }

static inline Pair slope(const double *rates, Pair y) {
    double meetings = y.prey * y.predators;
    return (Pair){rates[0] * y.prey - rates[1] * meetings,
                  rates[2] * meetings - rates[3] * y.predators};
}

// Takes the gradient by the slope at y, adds that by the rates, and returns that by y.
static inline Pair pull_back(const double *rates, Pair y, Pair d, double *d_rates) {
    double meetings = y.prey * y.predators;
    double d_meetings = rates[2] * d.predators - rates[1] * d.prey;
    d_rates[0] += d.prey * y.prey, d_rates[1] -= d.prey * meetings;
    d_rates[2] += d.predators * meetings, d_rates[3] -= d.predators * y.predators;
    return (Pair){rates[0] * d.prey + d_meetings * y.predators,
                  d_meetings * y.prey - rates[3] * d.predators};
}

double rk4(const double *restrict rates, const Pair *start, const Pair *observed,
           double *gradient) {
    double misfit = 0, d_rates[4] = {0};
    Pair y = *start, d = {0, 0};
    for (int t = 0; t < STEPS; t++) {
        Pair *at = stages[t];
        Pair k1 = slope(rates, at[0] = y);
        Pair k2 = slope(rates, at[1] = plus(y, DT / 2, k1));
        Pair k3 = slope(rates, at[2] = plus(y, DT / 2, k2));
        Pair k4 = slope(rates, at[3] = plus(y, DT, k3));
        y = plus(plus(plus(plus(y, DT / 6, k1), DT / 3, k2), DT / 3, k3), DT / 6, k4);
        Pair error = errors[t] = plus(y, -1, observed[t]);
        misfit += error.prey * error.prey + error.predators * error.predators;
    }
    for (int t = STEPS - 1; t >= 0; t--) {
        const Pair *at = stages[t];
        d = plus(d, 2, errors[t]);
        Pair d4 = pull_back(rates, at[3], times(DT / 6, d), d_rates);
        Pair d3 = pull_back(rates, at[2], plus(times(DT / 3, d), DT, d4), d_rates);
        Pair d2 = pull_back(rates, at[1], plus(times(DT / 3, d), DT / 2, d3), d_rates);
        Pair d1 = pull_back(rates, at[0], plus(times(DT / 6, d), DT / 2, d2), d_rates);
        d = plus(plus(plus(plus(d, 1, d4), 1, d3), 1, d2), 1, d1);
    }
    for (int i = 0; i < 4; i++) gradient[i] = d_rates[i];
    return misfit;
}
