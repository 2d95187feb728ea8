// By columns, this is y0' x0' = x1'.
FILL(y0, N * K, x1[i]);
FORTRAN(call[0], "R", LOWER ? "U" : "L", "N", UNIT ? "U" : "N", INT(K), INT(N), &(T){1}, x0,
        INT(N), y0, INT(K));
