# Asks a compiler's driver what it would run for a command, which is this program's arguments.
# Writes SCRATCH.key: all that decides the object but for the files that the preprocessor finds.
# Writes SCRATCH.given, for `lookups.awk`. Prints the shell functions that `cache.sh` and `miss.sh` call.

function command_of(list,    i, text) {
    for (i = 1; i <= list[0]; i++) text = text " " quoted(list[i])
    return text
}

# The driver's temporary files get a folder that shows them for what they are.
function ask(command) {
    return output_of("export LC_ALL=C MAKEFLAGS= TMPDIR=/matrix/toolchain/scratch; " command " 2>&1 </dev/null")
}

function is_source(step, i) {
    return step[i] == source && step[i - 1] !~ /^-(main-file-name|dumpbase|-orig_src_file_name|-orig_src_path_name)$/
}

# For a step that reads the source, notes how to run only its preprocessor, and how to ask where that searches.
function note_pass(step,    i, word, options, forced, reads) {
    for (i = 1; i <= step[0]; i++) {
        word = step[i]
        if (is_source(step, i)) {
            reads = 1
        } else if (word ~ /^-(o|MM?D|M[FTQ]|dependency-file|fcuda-include-gpubinary)$/) {
            i++
        } else if (word ~ /^-(include|imacros)$/) {
            forced = forced " " word " " quoted(step[++i])
            given = given "forced " step[i] "\n"
        } else if (word ~ /^-(include-pch|fmodules|ivfsoverlay|fpreprocessed|remap)$/) {
            unknown(word)
        } else if (word !~ /^(-[cSE]|-emit-.*|-MP|-sys-header-deps|\|)$/) {
            options = options " " quoted(word)
            if (word ~ /^-D./ || step[i - 1] == "-D") macros = macros (word ~ /^-D/ ? substr(word, 3) : word) "\n"
        }
    }
    if (!reads) return
    preprocess = preprocess options forced " -E " quoted(source) " &&"
    # nvcc's passes differ only in their macros.
    if (search == "" || family != "nvcc") search = search options " -E -v /dev/null;"
}

# The steps of gcc or clang are the lines that start with a space.
function read_plan(plan, search_path, is_outermost,    count, lines, i, step, j, compiles) {
    count = split(plan, lines, "\n")
    for (i = 1; i <= count; i++) {
        if (lines[i] !~ /^ [^ (]/) continue
        split("", step)
        add_words(lines[i], step)
        need(step[1], search_path, 1)
        if (step[2] == "-cc1" || step[1] ~ /\/cc1(plus)?$/) {
            compiles = 1
            if (is_outermost) family = step[2] == "-cc1" ? "clang" : "gcc"
            if (is_outermost) note_pass(step)
        }
        # Such as a library of bitcode, or a sanitizer's list of exceptions.
        for (j = 2; j <= step[0]; j++) {
            sub(/^-[^\/]*=/, "", step[j])
            if (step[j] ~ /^\/.*\.(bc|so|a|txt)$/) need(step[j])
        }
    }
    if (!compiles) refuse("the compiler does not say what it would run")
    return plan
}

function read_nvcc_plan(plan,    count, lines, i, line, name, variables, raw, step, j, text, host) {
    count = split(plan, lines, "\n")
    for (i = 1; i <= count; i++) {
        line = substr(lines[i], 4)
        if (match(line, /^[A-Z_a-z]+=/)) {
            name = substr(line, 1, RLENGTH - 1)
            variables[name] = substr(line, RLENGTH + 1)
            # CMake reads it from a probe's output.
            if (name == "PATH" && !probe) continue
        } else if (lines[i] ~ /^#\$ / && line !~ /^(rm |-- )/) {
            line = replaced(line, "$CICC_PATH", variables["CICC_PATH"])
            if (line ~ /[$`]/) refuse("an option holds $ or `, which nvcc's shell expands")
            split("", raw)
            split("", step)
            add_words(line, raw)
            for (j = 1; j <= raw[0] && raw[j] != ">"; j++) add_expanded(raw[j], step)
            need(step[1], variables["PATH"], 1)
            if (step[1] ~ /cicc$/ && line ~ / (-generate-line-info|-g) /) given = given "timed yes\n"
            line = command_of(step)
            if (line ~ / '-[cE]' '-x' 'c(\+\+)?' /) note_pass(step)
            if (host == "" && line ~ / '-c' '-x' 'c(\+\+)?' /) host = line
            text = text line "\n"
            continue
        }
        text = text lines[i] "\n"
    }
    if (host == "" || search == "") refuse("the compiler does not say what it would run")
    need(variables["NVVMIR_LIBRARY_DIR"] "/libdevice.10.bc")
    nvcc_path = "PATH=" quoted(variables["PATH"]) "; "
    # Its input does not exist yet.
    sub(/'[^']*' '-o' '[^']*'$/, "/dev/null -o /dev/null", host)
    return text read_plan(ask(nvcc_path "exec" host " -###"), variables["PATH"])
}

# Our own flags for nvcc are in the key through the scripts that they call.
function without_hooks(name,    value) {
    value = ENVIRON[name]
    gsub(/(-Xcompiler=|-Xfatbin=)?(-D__samebuild=)?`\/matrix\/toolchain\/nvcc-[a-z]*`/, "", value)
    return value
}

# The variables that the steps read by themselves.
function environment(    name, count, names, i, text) {
    for (name in ENVIRON) {
        if (name ~ /^(DEPENDENCIES_OUTPUT|SUNPRO_DEPENDENCIES|CCC_.*|CC_PRINT_.*|GCC_COMPARE_DEBUG)$/)
            refuse("the variable " name " is not understood")
        if (name !~ /^(SOURCE_DATE_EPOCH|TZ|LANG|LC_.*|LD_PRELOAD|CPATH|.*_INCLUDE_PATH)$/ &&
            name !~ /^_*(GCC|NVCC|NVVM|LIBNVVM|CUDAFE|PTXAS|OCG|CICC|CLANG|LLVM|HIPCC|AMD|MACA|MXCC|MUSA|MCC)_/) continue
        for (i = ++count; i > 1 && names[i - 1] > name; i--) names[i] = names[i - 1]
        names[i] = name
    }
    for (i = 1; i <= count; i++) text = text names[i] "=" ENVIRON[names[i]] "\n"
    return text
}

function ask_nvcc(compiler, words,    list, i, flags) {
    add_words(without_hooks("NVCC_PREPEND_FLAGS"), list)
    for (i = 1; i <= words[0]; i++) list[++list[0]] = words[i]
    add_words(ENVIRON["NVCC_APPEND_FLAGS"], list)
    understand_nvcc(list)
    # Each step is a shell, so each gets a list of its own.
    run = command_of(words) " " quoted("-Xcompiler=-MD,-MF," SCRATCH ".read.$$") " \"$@\""
    flags = "NVCC_PREPEND_FLAGS=" quoted(without_hooks("NVCC_PREPEND_FLAGS"))
    flags = flags " CUDAFE_FLAGS=" quoted(without_hooks("CUDAFE_FLAGS"))
    return command_of(list) "\n" read_nvcc_plan(ask("export " flags "; exec " compiler " --dryrun" command_of(words)))
}

function ask_driver(compiler, words,    list, appended, i, plan) {
    for (i = 1; i <= words[0]; i++) add_expanded(words[i], list)
    understand(list)
    add_words(ENVIRON["HIPCC_COMPILE_FLAGS_APPEND"], appended)
    if (compiler ~ /hipcc/) understand(appended, 1)
    plan = read_plan(ask("exec " compiler " -###" command_of(list)), ENVIRON["PATH"], 1)
    if (family == "clang") {
        # clang appends to this file, so every pass of a GPU compile is listed.
        listing = "CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE=" SCRATCH ".read.0 "
        run = command_of(words)
    } else {
        listing = wants_rules ? "" : "SUNPRO_DEPENDENCIES='" SCRATCH ".read.0 object' "
        run = replaced(command_of(list), " '-MMD'", " '-MD'")
    }
    return command_of(list) "\n" plan
}

BEGIN {
    source = ENVIRON["SAMEBUILD_SOURCE"]
    probe = ENVIRON["SAMEBUILD_PROBE"]
    family = ENVIRON["SAMEBUILD_KIND"]
    for (at = 3; at < ARGC; at++) {
        if (ARGV[at] ~ /\n/) refuse("an option holds a line break")
        arguments[++arguments[0]] = ARGV[at]
    }
    need(ARGV[2], "", 1)
    key = family == "nvcc" ? ask_nvcc(quoted(ARGV[1]), arguments) : ask_driver(quoted(ARGV[1]), arguments)
    if (search == "") refuse("the compiler does not say what it would run")
    key = ENVIRON["SAMEBUILD_SIGNATURE"] "\n" ENVIRON["PWD"] "\n" environment() key programs()
    gsub(/\/matrix\/toolchain\/scratch\/[^ "',\n]*|tmpxft_[0-9a-f]+_/, "", key)
    key = numbered(key, "<folder ", ">")
    if (probe) gsub(/cmTC_[0-9a-f]+|TryCompile-[A-Za-z0-9]+/, "", key)
    # No flag maps a folder in a macro.
    printf "%s%s", key, macros >(SCRATCH ".key")

    if (output == "") {
        output = source
        sub(/.*\//, "", output)
        sub(/\.[^.]*$/, ".o", output)
    }
    if (output ~ /^(-$|\/dev\/)/ || rules ~ /^(-$|\/dev\/)/) refuse("the output is no file")
    if (rules == "") {
        rules = output
        sub(/(\.[^.\/]*)?$/, ".d", rules)
    }
    for (path in watched) given = given "watched " path "\n"
    gsub(/[^\n]+/, "macro &", macros)
    printf "family %s\n%s%s", family, given, macros >(SCRATCH ".given")
    print "sb_output=" quoted(output) " sb_rules=" quoted(wants_rules && !probe ? rules : "")
    print "sb_compile() { " listing quoted(ARGV[1]) run "; }"
    print "sb_preprocess() (" nvcc_path preprocess " echo done)"
    print "sb_search() (export LC_ALL=C; " nvcc_path search ")"
    exit
}
