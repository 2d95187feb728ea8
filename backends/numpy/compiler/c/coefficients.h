// Written by tests/backends/numpy/derive_coefficients.py. Do not edit.
#define LN2_HIGH BY_WIDTH(0x1.62e4p-1f, 0x1.62e42fefa38p-1)
#define LN2_LOW BY_WIDTH(0x1.7f7d1cp-20f, 0x1.ef35793c7673p-45)
#define LOG10_2_HIGH BY_WIDTH(0x1.3442p-2f, 0x1.34413509f78p-2)
#define LOG10_2_LOW BY_WIDTH(-0x1.95ec1p-19f, 0x1.fef311f12b358p-46)
#define LOG2_E_HIGH BY_WIDTH(0x1.715476p0f, 0x1.71547652b82fep0)
#define LOG2_E_LOW BY_WIDTH(0x1.4ae0cp-26f, 0x1.777d0ffda0d24p-56)
#define LOG10_E_HIGH BY_WIDTH(0x1.bcb7b2p-2f, 0x1.bcb7b1526e50ep-2)
#define LOG10_E_LOW BY_WIDTH(-0x1.5b235ep-27f, 0x1.95355baaafad3p-57)
#define HALF_PI_HIGH BY_WIDTH(0x1.921fb6p0f, 0x1.921fb54442d18p0)
#define HALF_PI_LOW BY_WIDTH(-0x1.777a5cp-25f, 0x1.1a62633145c07p-54)
#define TWO_THIRDS_HIGH BY_WIDTH(0x1.555556p-1f, 0x1.5555555555555p-1)
#define TWO_THIRDS_LOW BY_WIDTH(-0x1.555556p-26f, 0x1.5555555555555p-55)

#if WIDTH == 32
// exp(x) = 1 + x + x^2 p(x), for |x| <= ln 2 / 2
PG_INLINE float pg_exp_fitf(float x) {
    float square = x * x, p = 0x1.6d43cep-10f;
    p = MAD(p, square, MAD(0x1.122b9cp-7f, x, 0x1.5554fp-5f));
    p = MAD(p, square, MAD(0x1.5554aap-3f, x, 0x1p-1f));
    return p;
}
// 2 atanh(s) = 2 s + s^3 p(s^2), for |s| <= 3 - 2 sqrt 2
PG_INLINE float pg_log_fitf(float x) {
    float square = x * x, p = 0x1.31e036p-2f;
    p = MAD(p, square, MAD(0x1.995ed8p-2f, x, 0x1.55557ap-1f));
    return p;
}
// 2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 p(s^2), on the same range
PG_INLINE float pg_long_log_fitf(float x) {
    float square = x * x, p = 0x1.dfbd04p-3f;
    p = MAD(p, square, MAD(0x1.2451d4p-2f, x, 0x1.999a02p-2f));
    return p;
}
// sin(x) = x + x^3 p(x^2), for |x| <= 0.96
PG_INLINE float pg_sin_fitf(float x) {
    float square = x * x, p = MAD(0x1.6e9836p-19f, x, -0x1.a022c6p-13f);
    p = MAD(p, square, MAD(0x1.11114p-7f, x, -0x1.555556p-3f));
    return p;
}
// cos(x) = 1 - x^2 / 2 + x^4 p(x^2), for |x| <= 0.96
PG_INLINE float pg_cos_fitf(float x) {
    float square = x * x, p = 0x1.96e982p-16f;
    p = MAD(p, square, MAD(-0x1.6bff5cp-10f, x, 0x1.55553p-5f));
    return p;
}
// asin(x) = x + x^3 p(x^2), for |x| <= 1 / 2
PG_INLINE float pg_asin_fitf(float x) {
    float square = x * x, p = 0x1.59652cp-5f;
    p = MAD(p, square, MAD(0x1.8c2538p-6f, x, 0x1.74808cp-5f));
    p = MAD(p, square, MAD(0x1.3301acp-4f, x, 0x1.5555cap-3f));
    return p;
}
// atan(x) = x + x^3 p(x^2), for |x| <= 1
PG_INLINE float pg_atan_fitf(float x) {
    float square = x * x, p = -0x1.d01aa8p-10f;
    p = MAD(p, square, MAD(0x1.6229f6p-7f, x, -0x1.fb7a72p-6f));
    p = MAD(p, square, MAD(0x1.d90e88p-5f, x, -0x1.57adeep-4f));
    p = MAD(p, square, MAD(0x1.c069bp-4f, x, -0x1.241cdp-3f));
    p = MAD(p, square, MAD(0x1.99917ep-3f, x, -0x1.55553cp-2f));
    return p;
}
// erf(x) = x + x p(x^2), for |x| <= 1
PG_INLINE float pg_erf_fitf(float x) {
    float square = x * x, p = 0x1.4c2f4cp-14f;
    p = MAD(p, square, MAD(-0x1.a5099ep-11f, x, 0x1.542deep-8f));
    p = MAD(p, square, MAD(-0x1.b7fe8ep-6f, x, 0x1.ce2d5p-4f));
    p = MAD(p, square, MAD(-0x1.81274p-2f, x, 0x1.06eba8p-3f));
    return p;
}
// erf(x) = 1 - exp(p(x - 1)), for 1 <= x <= 4
PG_INLINE float pg_log_erfc_fitf(float x) {
    float square = x * x, p = 0x1.586988p-13f;
    p = MAD(p, square, MAD(-0x1.c9fdfep-10f, x, 0x1.40a766p-7f));
    p = MAD(p, square, MAD(-0x1.53765cp-5f, x, -0x1.afaf5ep-1f));
    p = MAD(p, square, MAD(-0x1.51c99cp1f, x, -0x1.d97fcp0f));
    return p;
}
// (1 + 2 x) exp(x^2) erfc(x) = 1 + p((x - 3) / (x + 3)), for 0 <= x <= 10.1
PG_INLINE float pg_erfc_fitf(float x) {
    float square = x * x, p = -0x1.12020cp-12f;
    p = MAD(p, square, MAD(-0x1.8e414p-11f, x, 0x1.07a7acp-9f));
    p = MAD(p, square, MAD(0x1.4f30dap-9f, x, -0x1.860e3ap-6f));
    p = MAD(p, square, MAD(0x1.17bed4p-4f, x, -0x1.e885e2p-4f));
    p = MAD(p, square, MAD(0x1.09841p-3f, x, -0x1.85a22cp-5f));
    p = MAD(p, square, MAD(-0x1.15c08ap-3f, x, 0x1.03148cp-2f));
    return p;
}

// A row sums to 2 / pi, less a multiple of 2^2, 2^-25, 2^-51 or 2^-77.
static const double pg_quarter_turnsf[4 * 2] = {
    0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55,
    -0x1.1b1bbead603d9p-28, 0x1.5f47d4d377037p-82,
    -0x1.5ac07b1505c16p-53, 0x1.a6ee06db14acdp-107,
    -0x1.505c1596447e5p-81, 0x1.b14acc9e21c82p-135,
};
#else
// exp(x) = 1 + x + x^2 p(x), for |x| <= ln 2 / 2
PG_INLINE double pg_exp_fit(double x) {
    double square = x * x, p = MAD(0x1.af60173ce8a52p-26, x, 0x1.28a36fccaa093p-22);
    p = MAD(p, square, MAD(0x1.71ddf79f55011p-19, x, 0x1.a019a5d8c56f7p-16));
    p = MAD(p, square, MAD(0x1.a01a01b025233p-13, x, 0x1.6c16c17f663cp-10));
    p = MAD(p, square, MAD(0x1.111111110f623p-7, x, 0x1.555555555207cp-5));
    p = MAD(p, square, MAD(0x1.5555555555559p-3, x, 0x1.0000000000005p-1));
    return p;
}
// 2 atanh(s) = 2 s + s^3 p(s^2), for |s| <= 3 - 2 sqrt 2
PG_INLINE double pg_log_fit(double x) {
    double square = x * x, p = 0x1.2f0cfdf34ed73p-3;
    p = MAD(p, square, MAD(0x1.39a0e69063097p-3, x, 0x1.74664816f9868p-3));
    p = MAD(p, square, MAD(0x1.c71c51d63ee98p-3, x, 0x1.249249423b56ap-2));
    p = MAD(p, square, MAD(0x1.999999997f739p-2, x, 0x1.5555555555594p-1));
    return p;
}
// 2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 p(s^2), on the same range
PG_INLINE double pg_long_log_fit(double x) {
    double square = x * x, p = MAD(0x1.eb74886dc17c3p-4, x, 0x1.de26524319e45p-4);
    p = MAD(p, square, MAD(0x1.1121117972747p-3, x, 0x1.3b1360070d02cp-3));
    p = MAD(p, square, MAD(0x1.745d183dd262bp-3, x, 0x1.c71c71c56472dp-3));
    p = MAD(p, square, MAD(0x1.249249249314fp-2, x, 0x1.9999999999995p-2));
    return p;
}
// sin(x) = x + x^3 p(x^2), for |x| <= 0.786
PG_INLINE double pg_sin_fit(double x) {
    double square = x * x, p = MAD(0x1.5d8ecbf0a5005p-33, x, -0x1.ae5e56a41aec8p-26);
    p = MAD(p, square, MAD(0x1.71de3561eb0c2p-19, x, -0x1.a01a019bf54e1p-13));
    p = MAD(p, square, MAD(0x1.111111110f77p-7, x, -0x1.5555555555548p-3));
    return p;
}
// cos(x) = 1 - x^2 / 2 + x^4 p(x^2), for |x| <= 0.786
PG_INLINE double pg_cos_fit(double x) {
    double square = x * x, p = MAD(-0x1.8fa8d72c9f014p-37, x, 0x1.1ee9e0212f397p-29);
    p = MAD(p, square, MAD(-0x1.27e4f7f76a253p-22, x, 0x1.a01a019c95ec1p-16));
    p = MAD(p, square, MAD(-0x1.6c16c16c15042p-10, x, 0x1.555555555554bp-5));
    return p;
}
// asin(x) = x + x^3 p(x^2), for |x| <= 1 / 2
PG_INLINE double pg_asin_fit(double x) {
    double square = x * x, p = MAD(0x1.04fbc67cdbda1p-5, x, -0x1.08868a923d7cdp-6);
    p = MAD(p, square, MAD(0x1.3f20bef217577p-6, x, 0x1.ad039c008b9f5p-8));
    p = MAD(p, square, MAD(0x1.8e9fc26940bb2p-7, x, 0x1.c70301f298704p-7));
    p = MAD(p, square, MAD(0x1.1c6ba0146a008p-6, x, 0x1.6e89f85557e58p-6));
    p = MAD(p, square, MAD(0x1.f1c72c11eeafep-6, x, 0x1.6db6db42dc67cp-5));
    p = MAD(p, square, MAD(0x1.333333336e26dp-4, x, 0x1.555555555538fp-3));
    return p;
}
// atan(x) = x + x^3 p(x^2), for |x| <= 1
PG_INLINE double pg_atan_fit(double x) {
    double square = x * x, p = MAD(0x1.b7c55a6d9bcd4p-17, x, -0x1.3c99bdf631f79p-13);
    p = MAD(p, square, MAD(0x1.b0f185fa67115p-11, x, -0x1.780ee16770454p-9));
    p = MAD(p, square, MAD(0x1.d59962d2ad472p-8, x, -0x1.c60bc9d0a1defp-7));
    p = MAD(p, square, MAD(0x1.676c587f5ad2fp-6, x, -0x1.e94e0fe7be15fp-6));
    p = MAD(p, square, MAD(0x1.2bf74338df2d6p-5, x, -0x1.5988753a420fdp-5));
    p = MAD(p, square, MAD(0x1.82d01d9146ac1p-5, x, -0x1.ae5b36241ef7bp-5));
    p = MAD(p, square, MAD(0x1.e1bae6ec3e99ep-5, x, -0x1.110e4080760efp-4));
    p = MAD(p, square, MAD(0x1.3b13647ab07fcp-4, x, -0x1.745d117d84af6p-4));
    p = MAD(p, square, MAD(0x1.c71c717cddaf8p-4, x, -0x1.2492492371733p-3));
    p = MAD(p, square, MAD(0x1.9999999995164p-3, x, -0x1.5555555555522p-2));
    return p;
}
// erf(x) = x + x p(x^2), for |x| <= 1
PG_INLINE double pg_erf_fit(double x) {
    double square = x * x, p = MAD(-0x1.abe1004c263f1p-31, x, 0x1.d7298f0290a9p-27);
    p = MAD(p, square, MAD(-0x1.5c08c58c8dedp-23, x, 0x1.b97ffcd589cc3p-20));
    p = MAD(p, square, MAD(-0x1.f4ca4de40ff53p-17, x, 0x1.f9a2ba5a675fap-14));
    p = MAD(p, square, MAD(-0x1.c02db035571f1p-11, x, 0x1.565bccf8bd912p-8));
    p = MAD(p, square, MAD(-0x1.b82ce311f49a9p-6, x, 0x1.ce2f21a040a5ep-4));
    p = MAD(p, square, MAD(-0x1.812746b0379b4p-2, x, 0x1.06eba8214db68p-3));
    return p;
}
// erf(x) = 1 - exp(p(x - 1)), for 1 <= x <= 6
PG_INLINE double pg_log_erfc_fit(double x) {
    double square = x * x, p = MAD(-0x1.47a93b40f4d08p-38, x, 0x1.f9d81778b9e74p-34);
    p = MAD(p, square, MAD(-0x1.5fa69ef6312a9p-30, x, 0x1.1d3c24dd962f2p-27));
    p = MAD(p, square, MAD(-0x1.181ca88edd8e9p-25, x, 0x1.e185339f3ae2fp-25));
    p = MAD(p, square, MAD(0x1.bf54df5d12ac2p-23, x, -0x1.1ebff02e996ecp-19));
    p = MAD(p, square, MAD(0x1.44a8b85f9ab8ap-17, x, -0x1.c85ed1a176f4ep-16));
    p = MAD(p, square, MAD(0x1.b9338a29a9e88p-16, x, 0x1.f1b0116afa14cp-13));
    p = MAD(p, square, MAD(-0x1.033f59620b0b1p-9, x, 0x1.48c9d37b8340bp-7));
    p = MAD(p, square, MAD(-0x1.5477f099b7538p-5, x, -0x1.afabc11a2ad95p-1));
    p = MAD(p, square, MAD(-0x1.51c9b0006c223p1, x, -0x1.d97fbf27aa2a1p0));
    return p;
}
// (1 + 2 x) exp(x^2) erfc(x) = 1 + p((x - 3) / (x + 3)), for 0 <= x <= 27.3
PG_INLINE double pg_erfc_fit(double x) {
    double square = x * x, p = -0x1.14fc4db07d639p-28;
    p = MAD(p, square, MAD(-0x1.1572bfeceee5bp-27, x, 0x1.17f5e80b5a08bp-25));
    p = MAD(p, square, MAD(0x1.848a245e65e4ep-24, x, -0x1.19ae60b57e733p-23));
    p = MAD(p, square, MAD(-0x1.43c0b37a28191p-21, x, 0x1.775e945c11e7ep-22));
    p = MAD(p, square, MAD(0x1.d0b8cf06faf6ep-19, x, -0x1.86fb86a549206p-21));
    p = MAD(p, square, MAD(-0x1.512728def6ee1p-16, x, 0x1.4c170fb75fd2p-18));
    p = MAD(p, square, MAD(0x1.06596fa90b03ep-13, x, -0x1.b91246e26af47p-14));
    p = MAD(p, square, MAD(-0x1.98db474930e6p-11, x, 0x1.ef1bdce8a6cf3p-10));
    p = MAD(p, square, MAD(0x1.4b884df98ace4p-9, x, -0x1.8574c40b5ca8ep-6));
    p = MAD(p, square, MAD(0x1.17ca28781852p-4, x, -0x1.e88b803a4a2f1p-4));
    p = MAD(p, square, MAD(0x1.098366a5b3d3ap-3, x, -0x1.85a15c58aa5a5p-5));
    p = MAD(p, square, MAD(-0x1.15c084bb9e8ddp-3, x, 0x1.03148b5f9261dp-2));
    return p;
}

// Row j sums to 2^(32 j) 2 / pi, less a multiple of 2^53.
static const double pg_quarter_turns[32 * 4] = {
    0x1.45f306dc9c883p-1, -0x1.6b01ec5417056p-55, -0x1.6447e493ad4cep-109, 0x1.e21c820ff28b2p-163,
    0x1.45f306dc9c883p31, -0x1.6b01ec5417056p-23, -0x1.6447e493ad4cep-77, 0x1.e21c820ff28b2p-131,
    -0x1.9f246c6efab58p50, -0x1.ec54170565912p-7, 0x1.b6c52b3278872p-65, 0x1.07f9458eaf7afp-122,
    0x1.054a7f09d5f48p50, -0x1.596447e493ad5p-5, 0x1.93c439041fe51p-60, 0x1.8eaf7aef1586ep-114,
    0x1.d5f47d4d37703p50, 0x1.b6295993c439p-4, 0x1.07f9458eaf7afp-58, -0x1.d4f246dc8e2dfp-115,
    -0x1.6447e493ad4cep51, 0x1.e21c820ff28b2p-3, -0x1.508510ea79237p-58, 0x1.b8e909374b802p-114,
    0x1.4acc9e21c821p49, -0x1.ae9c5421443aap-8, 0x1.b7246e3a424ddp-64, 0x1.700324977504fp-119,
    0x1.c820ff28b1d5fp49, -0x1.443a9e48db91cp-8, -0x1.6f6c8b47fe6dbp-62, -0x1.115f62e6de302p-116,
    -0x1.d38a84288753dp51, 0x1.b92371d2126e9p-3, 0x1.c00c925dd413ap-57, 0x1.921cfe1deb1cbp-112,
    -0x1.0ea79236e4717p50, 0x1.26e9700324977p-7, 0x1.413a32439fc3cp-61, -0x1.4e34ed658c117p-116,
    0x1.1b8e909374b8p50, 0x1.924bba8274648p-6, 0x1.cfe1deb1cb12ap-60, -0x1.63045df7282b4p-114,
    0x1.ba5c00c925dd4p51, 0x1.3a32439fc3bd6p-5, 0x1.cb129a73ee882p-60, 0x1.afa975da24275p-115,
    0x1.25dd413a3243ap51, -0x1.e214e34ed658cp-8, -0x1.177dca0ad144cp-64, 0x1.213a671c09ad1p-118,
    -0x1.cdbc603c429c7p51, 0x1.894d39f74411bp-3, -0x1.5a28976f62cc7p-61, -0x1.fb29741037d8dp-117,
    -0x1.0a71a76b2c609p49, 0x1.1046bea5d7689p-5, 0x1.3a671c09ad17ep-62, -0x1.bec66e29c67cbp-120,
    0x1.34e7dd1046beap51, 0x1.75da24274ce38p-3, 0x1.35a2fbf209cc9p-59, -0x1.4e33e566305b2p-115,
    0x1.1afa975da2427p49, 0x1.338e04d68befdp-5, -0x1.f633714e33e56p-59, -0x1.8c16c6f740e88p-113,
    -0x1.2edec598e3f65p50, -0x1.741037d8cdc54p-5, 0x1.cc1a99cfa4e42p-59, 0x1.7e2ef7e4a0ec8p-114,
    -0x1.c7eca5d040df6p49, -0x1.9b8a719f2b318p-6, -0x1.6c6f740e8840ep-61, 0x1.41d8ffc4bffefp-115,
    -0x1.037d8cdc538dp47, 0x1.a99cfa4e422fcp-7, 0x1.77bf250763ff1p-61, 0x1.7ffde05980fefp-116,
    -0x1.c538cf9598c17p51, 0x1.c845f8bbdf928p-4, 0x1.d8ffc4bffef03p-59, -0x1.9fc04343b9d29p-114,
    -0x1.98c16c6f740e9p51, 0x1.efc941d8ffc4cp-3, -0x1.0fd33f8086877p-67, -0x1.d297d64b824b2p-122,
    0x1.17e2ef7e4a0ecp50, 0x1.ff897ffde0598p-4, 0x1.fde5e2316b415p-61, -0x1.2e092c98130d8p-116,
    -0x1.b5f13801da001p50, 0x1.e05980fef2f12p-4, -0x1.d297d64b824b2p-58, -0x1.8130d834f648bp-112,
    -0x1.da00087e99fcp50, -0x1.0d0ee74a5f593p-4, 0x1.f6d367ecf27cbp-60, 0x1.36e9e8c7ecd3dp-117,
    0x1.6603fbcbc462dp50, 0x1.a0a6d1f6d367fp-4, -0x1.86c1a7b24585dp-59, 0x1.fb34f2ff516bbp-115,
    0x1.e2316b414da3fp51, -0x1.2c98130d834f6p-4, -0x1.22c2e70265868p-58, -0x1.5d28ad8453814p-116,
    0x1.4da3eda6cfd9ep51, 0x1.3e584dba7a32p-3, -0x1.32c3402ba515bp-57, -0x1.14e050683a131p-114,
    -0x1.30261b069ec91p51, -0x1.85ce04cb0d00bp-3, 0x1.6ba93dd63f5f3p-59, -0x1.d0985f18c10ebp-117,
    0x1.6136e9e8c7ecdp51, 0x1.e5fea2d7527bbp-4, -0x1.c0a0d0742617cp-59, -0x1.8c10eb5ada2b3p-113,
    0x1.8fd9a797fa8b6p50, -0x1.5b08a7028341dp-5, -0x1.30be31821d6b6p-62, 0x1.2ea6bfb5fb12p-116,
    -0x1.5d28ad8453814p44, -0x1.a0e84c2f8c608p-12, -0x1.d6b5b45650128p-66, -0x1.3b81ca8bdea7fp-122,
};
#endif
