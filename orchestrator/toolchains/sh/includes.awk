# Finds the names that the preprocessor may have looked for, in the files that it read. Conditions are not evaluated,
# so there are some too many. Fills `wanted[FOLDER, NAME]`, where FOLDER is searched first, or is "" for <NAME>.
# Sets `opaque` if a name that was tested for cannot be read off the text.

function want(literal, path,    name) {
    name = substr(literal, 2, length(literal) - 2)
    wanted[literal ~ /^"/ ? (path ~ /^\/[^\/]*$/ ? "/." : folder_of(path)) : "", name]
    return name
}

function scan_directive(line, path,    name, goes_on) {
    if (match(line, /#[ \t]*(include|include_next|import)[ \t]*["<]/)) {
        goes_on = substr(line, RSTART, RLENGTH) ~ /_next/
        if (substr(line, RSTART, RLENGTH) ~ /import/) imports = 1
        line = substr(line, RSTART + RLENGTH - 1)
        if (!match(line, /^("[^"]+"|<[^>]+>)/)) return
        name = want(substr(line, 1, RLENGTH), path)
        if (goes_on) continued[name]
        if (path == source) precompilable[name]
    } else if (line ~ /^[ \t]*#[ \t]*(\/\*.*\*\/[ \t]*)?(include|import)/) {
        computing[folder_of(path)]
        if (line ~ /include_next/) all_continued = 1
    } else if (line ~ /#[ \t]*embed[ \t"<]/) {
        refuse("a file uses #embed")
    } else if (line ~ /#[ \t]*(if|elif|define)[^a-z]/ && line ~ /[(]|__has_/) {
        conditions[++condition_count] = line
        condition_file[condition_count] = path
    }
}

function scan_line(line, path) {
    if (line ~ /\.incbin|\.include[ \t]*\\"/) refuse("the assembler reads a file")
    if (line ~ /__TIME(STAMP)?__/) refuse("a file uses __TIME__")
    if (line ~ /[Pp]ragma[ \t("]*once/) once_sizes[size_of[path]]
    if (index(line, "#")) scan_directive(line, path)
}

function scan(path,    line, more) {
    while ((getline line < path) > 0) {
        if (line !~ /[#\\]|\.incbin|__TIME|_Pragma/) continue
        while (sub(/\\\r?$/, "", line) && (getline more < path) > 0) line = line more
        sub(/^\357\273\277/, "", line)
        scan_line(line, path)
    }
    close(path)
}

# Looks at each use of __has_include in a line, or of a macro that stands for it.
function scan_tests(line, path, tester,    macro, parameters, at, before, name) {
    gsub(/\/\*([^*]|\*+[^*\/])*\*+\//, " ", line)
    sub(/(\/\/|\/\*).*/, "", line)
    if (match(line, /#[ \t]*define[ \t]+[A-Za-z0-9_]+/)) {
        macro = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
        sub(/.*[ \t]/, "", macro)
        if (match(line, /^\([^)]*\)/)) parameters = substr(line, 1, RLENGTH)
        gsub(/[(), \t]+/, " ", parameters)
        sub(/\.\.\./, " __VA_ARGS__", parameters)
    }
    while ((at = index(line, tester))) {
        before = substr(line, 1, at - 1)
        line = substr(line, at + length(tester))
        if (before ~ /([A-Za-z0-9_]|defined[ \t(]*)$/ || line ~ /^[A-Za-z0-9_]/) continue
        if (match(line, /^[ \t]*\([ \t]*("[^"]+"|<[^>]+>)/)) {
            name = substr(line, 1, RLENGTH)
            sub(/^[ \t(]*/, "", name)
            # A macro is expanded in some other file, whose folder is searched, and may be given part of the name.
            if (macro != "" && (name ~ /^"/ || parameters ~ /[^ ]/)) opaque = 1
            name = want(name, path)
            tested[name]
            continued[name]
            continue
        }
        name = line
        if (sub(/^[ \t]*\([ \t]*/, "", name)) sub(/[ \t]*\).*/, "", name)
        else name = ""
        if (macro == "" || name != "" && !index(parameters, " " name " ")) opaque = 1
        else if (split(parameters, at_most_one, " ") > 1) opaque = 1
        else if (!(macro in is_tester)) is_tester[testers[++tester_count] = macro]
    }
}

function scan_all_tests(    i, j) {
    tester_count = split("__has_include __has_include_next __has_include__ __has_include_next__ __has_embed", testers, " ")
    for (i = 1; i <= tester_count; i++) is_tester[testers[i]]
    for (i = 1; i <= tester_count; i++)
        for (j = 1; j <= condition_count; j++)
            if (index(conditions[j], testers[i])) scan_tests(conditions[j], condition_file[j], testers[i])
}
