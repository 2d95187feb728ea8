#if SLOGDET
T *a = y2;
int *pivots = y3, info;
#else
T *a = y1;
int *pivots = y2, info;
#endif
TRANSPOSE(a, x0, N, N);
FORTRAN(call[0], INT(N), INT(N), a, INT(N), pivots, &info);
#if SOLUTION
T *b = a + N * N;
TRANSPOSE(b, x1, N, K);
if (info) FILL(b, N * K, NAN);
else FORTRAN(call[1], "N", INT(N), INT(K), a, INT(N), pivots, b, INT(N), &info);
TRANSPOSE(y0, b, K, N);
#else
T sign = 1;
EACH(i, 0, N) if (pivots[i] != i + 1) sign = -sign;
#include "routines/determinant.c"
#endif
