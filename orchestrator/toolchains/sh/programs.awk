# Knows the programs of a compile, and the libraries that they load, by their content.
# Hashing them takes longer than many a compile, so a digest is remembered under the file's inode, size and times.

# Notes a program that is looked for on `search`, or a file that the driver hands to one.
function need(name, search, is_program,    count, parts, i, path) {
    if (name in choices) return
    needs[++need_count] = name
    must_run[name] = is_program
    count = name ~ /\// ? 1 : split(search, parts, ":")
    for (i = 1; i <= count; i++) {
        path = name ~ /\// ? name : parts[i] "/" name
        # A stub only passes such a call on.
        sub(/^\/matrix\/toolchain\/mirror\/[0-9]/, "", path)
        choices[name] = choices[name] spelled(path) "\n"
        candidates[spelled(path)]
    }
}

function found(name,    count, paths, i) {
    count = split(choices[name], paths, "\n")
    for (i = 1; i < count; i++) {
        watched[paths[i]]
        if (kind_of[paths[i]] == "file") return paths[i]
    }
    if (must_run[name]) refuse("the program " name " was not found")
    return ""
}

function digest_of(path,    memo, digest) {
    memo = version_of[path]
    gsub(/[^0-9]+/, "-", memo)
    # A build must open each of its own files that it depends on, so it hashes those itself. Nor would they last.
    memo = (path ~ /^(\.|\/src|\/matrix|\/tmp)\// ? "/matrix/toolchain/scratch/program-" : ENVIRON["SAMEBUILD_MEMOS"] "/") memo
    digest = text_of(memo)
    if (digest !~ /^(binary|script) [0-9a-f]+\n$/) {
        digest = output_of("umask 0; set -- " quoted(path) " " quoted(memo) "; mkdir -p \"${2%/*}\"; kind=binary\n" \
            "[ \"$(head -c 2 \"$1\" | tr -d '\\0')\" != '#!' ] || kind=script\n" \
            "sum=$(openssl dgst -sha256 -r <\"$1\" 2>/dev/null || sha256sum <\"$1\") || exit\n" \
            "echo $kind ${sum%% *}; { echo $kind ${sum%% *} >\"$2\"; } 2>/dev/null")
    }
    if (digest == "") refuse("the program " path " cannot be read")
    watched[path]
    return digest
}

# The lines of the key for all that was needed. hipcc is the one script that is known to do no more than it says.
function programs(    question, memo, line, answer, i, path, digest, text, runs, count, libraries, fresh) {
    # Which libraries they load is asked once in a container.
    for (i = 1; i <= need_count; i++) if (must_run[needs[i]]) question = question " " needs[i]
    question = question " " ENVIRON["LD_LIBRARY_PATH"] " " ENVIRON["LD_PRELOAD"] "\t"
    memo = "/matrix/toolchain/scratch/libraries"
    while ((getline line < memo) > 0) if (index(line, question) == 1) answer = "\t" substr(line, length(question) + 1)
    close(memo)
    count = split(answer, libraries, "\t")
    for (i = 2; i < count; i++) candidates[libraries[i]]
    examine(candidates)

    for (i = 1; i <= need_count; i++) {
        if ((path = found(needs[i])) == "") continue
        digest = digest_of(path)
        if (must_run[needs[i]] && digest ~ /^script/ && path !~ /\/hipcc$/) refuse("the compiler runs a script, " path)
        if (must_run[needs[i]]) runs = runs " " quoted(path)
        text = text needs[i] " " digest
    }
    if (answer == "") {
        answer = output_of("ldd" runs " 2>/dev/null | sed -n 's|.* => \\(/.*\\) (0x.*|\\1|p' | LC_ALL=C sort -u")
        gsub(/\n/, "\t", answer)
        print question answer >>memo
        count = split("\t" answer, libraries, "\t")
        for (i = 2; i < count; i++) fresh[libraries[i]]
        examine(fresh)
    }
    for (i = 2; i < count; i++) text = text digest_of(libraries[i])
    return text
}
