# The options that are understood: each reads no file but through the preprocessor, and writes none but the object and
# its make rules. A command with any other option is compiled every time.

BEGIN {
    VALUED = "^(-[DUILlB]|-isystem|-iquote|-idirafter|-include|-imacros|-isysroot|--sysroot|-target|--param|-Xlinker" \
        "|-M[TQ]|--?offload-arch|--cuda-gpu-arch|--(cuda|maca|musa|rocm|hip)-path)$"
    PLAIN = "^(-[DUILlB].+|-i(system|quote|dirafter).+|-O[0-9a-z]*|--?std=.*|-stdlib=.*|-W[^,]*|-Wl,.*|-w|-M[PTQ].*" \
        "|-g([0-3]|gdb[0-3]?|dwarf(-[2-5]|32|64)?|z(=.*)?|line-.*|no-.*|column-info|strict-dwarf|record-gcc-switches)?" \
        "|-m[a-z0-9][-a-z0-9_.]*(=[-+A-Za-z0-9_.,:]*)?|-pthread|-pipe|-ansi|-pedantic(-errors)?|-pg|-shared|-static.*" \
        "|-rdynamic|-(no-)?pie|-s|-nostd(inc|inc\\+\\+|lib|libinc)|-no(gpu|cuda)(lib|inc)|-no-canonical-prefixes" \
        "|-Qunused-arguments|--(sysroot|target|param|gcc-toolchain|gcc-install-dir|driver-mode)=.*|-cuid=.*" \
        "|--(no-)?(offload-arch|cuda-gpu-arch|cuda-include-ptx|amdgpu-target|gpu-max-threads-per-block)=.*" \
        "|--(cuda|maca|musa|rocm|hip|neuware|rocm-device-lib|hip-device-lib)-path=.*|--bang-(mlu-)?arch=.*" \
        "|--(no-)?offload-(compress|new-driver)|--(cuda|offload)-(host|device)-only|--no-cuda-version-check" \
        "|--?use[-_]fast[-_]math|-no-hip-rt|--hip-link|-parallel-jobs=[0-9]+)$"
    FEATURE = "^-f(no-.*|pi[ce]|PI[CE]|visibility.*|(non-call-)?exceptions|cxx-exceptions|rtti|permissive|common|plt" \
        "|openmp(-simd|=lib[a-z0-9]*)?|lto(=.*|-partition=.*)?|(fat|split)-lto-.*|whole-program.*|devirtualize.*" \
        "|(function|data)-sections|stack-(protector.*|clash-protection|check)|cf-protection.*|hardened|wrapv|trapv" \
        "|(asynchronous-)?unwind-tables|omit-frame-pointer|strict-.*|(un)?signed-.*|short-.*|char8_t|builtin.*" \
        "|(fast|associative|reciprocal|rounding|trapping)-math|finite-math-only|unsafe-math-optimizations|math-errno" \
        "|fp-(contract|model)=.*|excess-precision=.*|denormal-.*|approx-func|honor-.*|cx-.*|lax-vector-conversions" \
        "|(un)?roll-.*|inline.*|tree-.*|(slp-)?vectorize|vect-.*|align.*|merge-.*|ipa-.*|loop-.*|prefetch-loop-arrays" \
        "|(file|debug|macro)-prefix-map=.*|debug-(types-section|default-version=.*)|standalone-debug|random-seed=.*" \
        "|(color|ansi)-[a-z-]*|diagnostics-(color.*|show-.*|urls.*|absolute-paths)|message-length=.*|max-errors=.*" \
        "|error-limit=.*|template-.*|constexpr-.*|bracket-depth=.*|macro-backtrace-limit=.*|concepts.*|coroutines.*" \
        "|sanitize(-recover|-trap)?=.*|abi-.*|clang-abi-compat=.*|sized-deallocation|semantic-interposition" \
        "|threadsafe-statics|tls-model=.*|ms-extensions|declspec|gnu.*|freestanding|(input|exec)-charset=UTF-8" \
        "|use-(ld=.*|cxa-atexit|init-array)|trivial-auto-var-init=.*|zero-.*|optimize-sibling-calls|var-tracking.*" \
        "|(gpu|cuda|hip|maca|musa)-(rdc|flush-denormals-to-zero|approx-transcendentals|short-ptr|new-launch-api" \
        "|defer-diag|sanitize|fp32-correctly-rounded-divide-sqrt)|offload-uniform-block)$"
    LANGUAGE = "^(c|c\\+\\+|cu|cuda|hip|maca|musa|ivcore|bang)$"
    # LLVM's own options are too many to list. One whose value is a number or a switch names no file.
    TUNING = "^--?(amdgpu|nvptx|metaxgpu|mtgpu|inline|unroll|pragma-unroll|enable|disable|lsr|greedy)[-a-z0-9]*" \
        "(=([0-9]+|true|false))?$"
    NVCC_VALUED = "^(-[DUILlO]|--(define|undefine)-macro|--(include|library)-path|-isystem|--system-include|-include" \
        "|--pre-include|--?std|--optimize|-arch|--gpu-(architecture|code)|-code|-gencode|--generate-code|-ccbin" \
        "|--compiler-bindir|-rdc|--relocatable-device-code|--?maxrregcount|--?(ftz|prec-div|prec-sqrt|fmad)|-t|--threads" \
        "|--?default-stream|--?cudart|--?Werror|--?diag-(suppress|warn|error)|-MT|--dependency-target-name|--machine" \
        "|--?split-compile|--?compress-mode|--?frandom-seed|--?dopt|-Xlinker|--linker-options|-Xnvlink|--?Ofc" \
        "|--?static-global-template-stub|--?device-entity-has-hidden-visibility)$"
    NVCC_PLAIN = "^(-[DUILl].+|-t[0-9]+|-G|--debug|--device-debug|-lineinfo|--generate-line-info|--disable-warnings" \
        "|--?(expt-)?(relaxed-constexpr|extended-lambda)|--?use_fast_math|--?extra-device-vectorization|--?restrict" \
        "|--?forward-unknown-(to-host-(compiler|linker)|opts)|--?allow-unsupported-compiler|--W[-a-z]*|--shared|-dlto" \
        "|--?res(ource)?-usage|-src-in-ptx|--source-in-ptx|--?display-error-number|--?no-compress|--?keep-device-functions)$"
    # For ptxas, fatbinary and cudafe++.
    NVCC_PASSED_ON = "^(-v|--verbose|-O[0-3]|-w|--?(warn|suppress|disable|Werror|diag_|display_|compress|dlcm|dscm" \
        "|def-(load|store)-cache|opt-level|maxrregcount|register-usage-level|allow-expensive-optimizations|fmad" \
        "|promote_warnings)[-a-z_]*(=[-A-Za-z0-9_,]*)?|[A-Za-z0-9_]+)$"
}

# Appends a word to `list`, or else the words in the file of options that it names.
function add_expanded(word, list, depth,    inner, i) {
    if (word !~ /^@/) {
        list[++list[0]] = word
        return
    }
    word = spelled(substr(word, 2))
    if (depth > 8 || (getline i < word) < 0) refuse("a file of options cannot be read")
    close(word)
    watched[word]
    add_words(text_of(word), inner)
    for (i = 1; i <= inner[0]; i++) add_expanded(inner[i], list, depth + 1)
}

function unknown(word) {
    sub(/=.*/, "", word)
    refuse(word ~ /^-/ ? "the option " word " is not understood" : "the command has several inputs")
}

# Reads a command's words. Sets `output`, `rules` and `wants_rules`, unless they are passed on by nvcc.
function understand(list, passed_on,    i, word, parts, count) {
    for (i = 1; i <= list[0]; i++) {
        word = list[i]
        if (word ~ /^-W[pa],/) {
            for (count = split(word, parts, ","); count > 1; count--)
                if (parts[count] !~ /^(-[DU].+|--noexecstack|-m[-a-z0-9=]+|--gdwarf.*)$/) unknown(word)
        } else if (word == "-mllvm") {
            if (list[++i] !~ TUNING) unknown(word " " list[i])
        } else if (word == "-Xclang") {
            if (list[++i] !~ /^-f(no-[-a-z]*|(cuda-)?allow-[-a-z]*|native-half-[-a-z]*)$/) unknown(word " " list[i])
        } else if (word ~ /^-x/) {
            if ((word == "-x" ? list[++i] : substr(word, 3)) !~ LANGUAGE) refuse("the language is not understood")
        } else if (word ~ VALUED) {
            i++
        } else if (word ~ PLAIN && word !~ /^-(module|I-$)/ || word ~ FEATURE || word ~ /^-Xarch_(host|device)$/ || probe && word == "-v") {
            continue
        } else if (passed_on) {
            unknown(word)
        } else if (word == "-o") {
            output = list[++i]
        } else if (word ~ /^-o.*\.o$/) {
            output = substr(word, 3)
        } else if (word ~ /^-MM?D$/) {
            wants_rules = 1
        } else if (word ~ /^-MF/) {
            rules = word == "-MF" ? list[++i] : substr(word, 4)
        } else if (word != "-c" && (word != source || sources++)) {
            unknown(word)
        }
    }
}

# What nvcc does not know itself, it hands to the host compiler.
function understand_nvcc(list,    i, word, name, value, has_value, host, inner, j) {
    for (i = 1; i <= list[0]; i++) {
        name = word = list[i]
        has_value = sub(/=.*/, "", name)
        if (name ~ NVCC_VALUED || name ~ /^(-[ox]|--x|-MF|-optf|-X(compiler|ptxas|fatbin|cudafe)|--keep-dir)$/ ||
            name ~ /^--(output-file|dependency-output|options-file|(compiler|ptxas)-options)$/) {
            value = has_value ? substr(word, length(name) + 2) : list[++i]
        }
        split("", inner)
        if (name ~ /^(-o|--output-file)$/) {
            output = value
        } else if (name ~ /^(-MF|--dependency-output)$/) {
            rules = value
        } else if (name ~ /^(-MM?D|--generate-(nonsystem-)?dependencies-with-compile)$/) {
            wants_rules = 1
        } else if (name ~ /^--?x$/) {
            if (value !~ LANGUAGE) refuse("the language is not understood")
        } else if (name ~ /^(-optf|--options-file)$/) {
            add_expanded("@" value, inner)
            for (j = 1; j <= inner[0]; j++) list[++list[0]] = inner[j]
        } else if (name ~ /^(-Xcompiler|--compiler-options)$/) {
            # nvcc splits it at commas, and then a shell reads it.
            gsub(/^"|"$/, "", value)
            value = replaced(replaced(replaced(value, "\\,", "\001"), ",", " "), "\001", ",")
            add_words(value, inner)
            for (j = 1; j <= inner[0]; j++) add_expanded(inner[j], host)
        } else if (name ~ /^(-X(ptxas|fatbin|cudafe)|--ptxas-options)$/) {
            add_words(replaced(value, ",", " "), inner)
            for (j = 1; j <= inner[0]; j++) if (inner[j] !~ NVCC_PASSED_ON) unknown(name " " inner[j])
        } else if (word == source && !sources++ || word ~ /^(-c|-d[cw]|--compile|--device-[cw])$/) {
            continue
        } else if (name !~ NVCC_VALUED && (word !~ NVCC_PLAIN || word == "-I-") && !(probe && name ~ /^(-v|--keep|--keep-dir)$/)) {
            add_expanded(word, host)
        }
    }
    understand(host, 1)
}
