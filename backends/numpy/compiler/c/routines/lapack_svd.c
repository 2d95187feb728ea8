const int rank = MIN(M, N), rows = FULL ? N : rank;
ALL_FINITE(is_finite, x0, M * N);
int info = !is_finite;
TRANSPOSE(y3, x0, M, N);
if (is_finite)
    FORTRAN(call[0], FULL ? "A" : "S", INT(M), INT(N), y3, INT(M), y1, y0, INT(M), y2, INT(rows),
            y4, INT(WORK), y5, &info);
if (info) FILL(y1, rank, NAN);
FILL(y3, M * K, info ? NAN : y0[i]);
TRANSPOSE(y0, y3, K, M);
FILL(y3, rows * N, info ? NAN : y2[i]);
TRANSPOSE(y2, y3, N, rows);
