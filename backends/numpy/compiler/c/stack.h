// The stack axes of a `Call` task. Whoever includes it defines OPERANDS, and a `run` for one entry.
// kernels/calls.py writes the parameters: the function's own `Core`, then these.
typedef struct { Index length, stride[OPERANDS]; } StackAxis;  // in bytes
typedef struct { Core core; Index per_step, rank; StackAxis axes[]; } Stack;

// Each entry of the stack comes in `pieces`, which are the last axis.
void pg_each(char **p, Index lo, Index hi, const Index *numbers) {
    const Stack *stack = (const Stack *)numbers;
    Index pieces = stack->axes[stack->rank - 1].length;
    for (Index unit = lo * stack->per_step; unit < hi * stack->per_step; unit++) {
        T *at[OPERANDS];
        for (int n = 0; n < OPERANDS; n++) at[n] = (T *)p[n];
        for (Index axis = stack->rank - 1, rest = unit; rest; axis--) {
            const StackAxis *own = stack->axes + axis;
            for (int n = 0; n < OPERANDS; n++)
                at[n] = (T *)((char *)at[n] + rest % own->length * own->stride[n]);
            rest /= own->length;
        }
        run(&stack->core, at, pieces > 1 ? unit % pieces : 0, pieces);
    }
}
