const int reflectors = MIN(M, N);
T *a = y2, *scales = y3, *work = y3 + reflectors;
int info;
TRANSPOSE(a, x0, M, N);
FORTRAN(call[0], INT(M), INT(N), a, INT(M), scales, work, INT(WORK - reflectors), &info);
EACH(i, 0, K) EACH(j, 0, N) y1[i * N + j] = i <= j ? a[j * M + i] : 0;
FORTRAN(call[1], INT(M), INT(K), INT(reflectors), a, INT(M), scales, work, INT(WORK - reflectors),
        &info);
TRANSPOSE(y0, a, K, M);
