int info;
EACH(i, 0, N) EACH(j, 0, N) y0[i * N + j] = j <= i ? x0[i * N + j] : 0;
FORTRAN(call[0], "U", INT(N), y0, INT(N), &info);  // by columns, the lower triangle is the upper
if (info) FILL(y0, N * N, NAN);
