ALL_FINITE(is_finite, x0, N * N);
int info = !is_finite;
TRANSPOSE(y2, x0, N, N);
if (is_finite)
    FORTRAN(call[0], "V", "L", INT(N), y2, INT(N), y0, y3, INT(WORK), y4, INT(8 * N + 3), &info);
TRANSPOSE(y1, y2, N, N);
if (info) {
    FILL(y0, N, NAN);
    FILL(y1, N * N, NAN);
}
