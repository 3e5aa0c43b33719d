# nvcc runs each of its steps through `sh -c`, with its flags unquoted. So a flag that holds a command substitution
# calls one of our scripts just before a step, however nvcc itself was called, and what it prints joins that step's flags.
# Printing nothing leaves the step as it was, which is the answer to every surprise.

# Sets $sb_step to the text of the step.
sb_read_step() {
    sb_step=$(tr '\0' '\n' <"/proc/$PPID/cmdline")
    sb_step=${sb_step#*-c?} sb_step=${sb_step#--?}
    # With --threads, nvcc collects what each step prints.
    sb_step=${sb_step%"  > /"*"_stdout 2>"*}
}
