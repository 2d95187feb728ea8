// filter_likelihood of programs.py, and its gradient. STEPS, N states and M outputs are given to
// the compiler. With transition A, sensor H and noises Q and R, a step takes a belief (m, P) to
//   m = A m,  P = A P A' + Q,  G = H P,  S = G H' + R = L L',  z = L \ (y - H m),  W = L \ G,
// and then to (m + W' z, P - W' W), at a cost of z' z / 2 + log det L.
#include <math.h>

#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < (n); i++)
#define SUM(k, n, term) ({ double sum = -0.0; EACH(k, n) sum += (term); sum; })

typedef struct { double m[N], AP[N][N], inverse_L[M][M], z[M], W[M][N]; } Step;
static Step tape[STEPS];

static double forward(const double A[N][N], const double *Q, const double *R, const double H[M][N],
                      const double y[][M]) {
    double cost = 0, m[N] = {0}, P[N][N] = {0};
    EACH(i, N) P[i][i] = 1;
    for (int t = 0; t < STEPS; t++) {
        Step s;
        double G[M][N], L[M][M], v[M], determinant = 1;
        EACH(i, N) s.m[i] = m[i];
        EACH(i, N) m[i] = SUM(k, N, A[i][k] * s.m[k]);
        EACH(i, N) EACH(j, N) s.AP[i][j] = SUM(k, N, A[i][k] * P[k][j]);
        EACH(i, N) EACH(j, N) P[i][j] = SUM(k, N, s.AP[i][k] * A[j][k]);
        EACH(i, N) P[i][i] += Q[i];
        EACH(i, M) EACH(j, N) G[i][j] = SUM(k, N, H[i][k] * P[k][j]);
        EACH(i, M) {
            EACH(j, i + 1) {
                double rest = SUM(k, N, G[i][k] * H[j][k]) - SUM(k, j, L[i][k] * L[j][k]);
                L[i][j] = i == j ? sqrt(rest + R[i]) : rest * s.inverse_L[j][j];
            }
            double pivot = s.inverse_L[i][i] = 1 / L[i][i];
            EACH(j, i) {
                s.inverse_L[j][i] = 0;
                s.inverse_L[i][j] = -pivot * SUM(k, i, L[i][k] * s.inverse_L[k][j]);
            }
            v[i] = y[t][i] - SUM(k, N, H[i][k] * m[k]);
            s.z[i] = SUM(k, i + 1, s.inverse_L[i][k] * v[k]);
            EACH(j, N) s.W[i][j] = SUM(k, i + 1, s.inverse_L[i][k] * G[k][j]);
            determinant *= L[i][i];
        }
        EACH(i, N) m[i] += SUM(k, M, s.W[k][i] * s.z[k]);
        EACH(i, N) EACH(j, N) P[i][j] -= SUM(k, M, s.W[k][i] * s.W[k][j]);
        cost += 0.5 * SUM(k, M, s.z[k] * s.z[k]) + log(determinant);
        tape[t] = s;
    }
    return cost;
}

// Goes through a = S \ (y - H m) and K = S \ G, which spares differentiating the factorization.
static void backward(const double A[N][N], const double H[M][N], double dA[restrict N][N],
                     double *restrict dQ, double *restrict dR) {
    double dm[N] = {0}, dP[N][N] = {0};
    EACH(i, N) EACH(j, N) dA[i][j] = dQ[i] = 0;
    EACH(i, M) dR[i] = 0;
    for (int t = STEPS - 1; t >= 0; t--) {
        const Step *s = &tape[t];
        double a[M], K[M][N], u[M], KdP[M][N], dS[M][M], dG[M][N], HdG[N][N], dPA[N][N], dAm[N];
        EACH(i, M) {
            a[i] = SUM(k, M, s->inverse_L[k][i] * s->z[k]);
            EACH(j, N) K[i][j] = SUM(k, M, s->inverse_L[k][i] * s->W[k][j]);
            u[i] = SUM(k, N, K[i][k] * dm[k]);
            EACH(j, N) KdP[i][j] = SUM(k, N, K[i][k] * dP[k][j]);
        }
        EACH(i, M) EACH(j, M) {
            double inverse_S = SUM(k, M, s->inverse_L[k][i] * s->inverse_L[k][j]);
            dS[i][j] = 0.5 * (inverse_S - a[i] * a[j] - u[i] * a[j] - a[i] * u[j])
                       + SUM(k, N, KdP[i][k] * K[j][k]);
        }
        EACH(i, M) dR[i] += dS[i][i];
        EACH(i, M) EACH(j, N)
            dG[i][j] = a[i] * dm[j] - 2 * KdP[i][j] + SUM(k, M, dS[i][k] * H[k][j]);
        EACH(i, N) EACH(j, N) HdG[i][j] = SUM(k, M, H[k][i] * dG[k][j]);
        EACH(i, N) EACH(j, N) dP[i][j] += 0.5 * (HdG[i][j] + HdG[j][i]);
        EACH(i, N) dAm[i] = dm[i] - SUM(k, M, H[k][i] * (a[k] + u[k]));
        EACH(i, N) dQ[i] += dP[i][i];
        EACH(i, N) EACH(j, N) dA[i][j] += dAm[i] * s->m[j] + 2 * SUM(k, N, dP[i][k] * s->AP[k][j]);
        EACH(i, N) dm[i] = SUM(k, N, A[k][i] * dAm[k]);
        EACH(i, N) EACH(j, N) dPA[i][j] = SUM(k, N, dP[i][k] * A[k][j]);
        EACH(i, N) EACH(j, N) dP[i][j] = SUM(k, N, A[k][i] * dPA[k][j]);
    }
}

double kalman(const double A[N][N], const double *Q, const double *R, const double H[M][N],
              const double y[][M], double dA[N][N], double *dQ, double *dR) {
    double cost = forward(A, Q, R, H, y);
    backward(A, H, dA, dQ, dR);
    return cost;
}
