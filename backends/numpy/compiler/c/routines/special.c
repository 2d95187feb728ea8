y0[0] = ((double (*)(double, int))call[0])(x0[0], 0);
