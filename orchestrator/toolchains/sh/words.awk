# What the cache's awk programs share. They keep to POSIX awk, since an image may have mawk, gawk or BusyBox's.

BEGIN {
    SCRATCH = ENVIRON["SAMEBUILD_SCRATCH"]
    # By the first hexadecimal digit of a mode.
    KINDS["8"] = "file"
    KINDS["4"] = "folder"
    KINDS["a"] = "link"
    folder_count = split(ENVIRON["SAMEBUILD_FOLDERS"], folders, " ")
}

# Ends the program, and tells the shell that reads its output why the object cannot be cached.
function refuse(reason) {
    print "sb_refusal=" quoted(reason)
    exit
}

function replaced(text, old, new,    at, result) {
    while ((at = index(text, old))) {
        result = result substr(text, 1, at - 1) new
        text = substr(text, at + length(old))
    }
    return result text
}

function quoted(word) {
    return "'" replaced(word, "'", "'\\''") "'"
}

# The text with each random folder called by its number. One that lies in another comes later, so it goes first.
function numbered(text, before, after,    i) {
    for (i = folder_count; i > 0; i--) text = replaced(text, folders[i], before (i + 4) after)
    return text
}

# Appends the words of a text to list[1..list[0]]. Quotes and backslashes work as in a file of options.
function add_words(text, list,    word, started, quote, mark) {
    text = text "\n"
    while (match(text, /[ \t\r\n"'\\]/)) {
        word = word substr(text, 1, RSTART - 1)
        started = started || RSTART > 1
        mark = substr(text, RSTART, 1)
        text = substr(text, RSTART + 1)
        if (mark == "\\") {
            word = word substr(text, 1, 1)
            text = substr(text, 2)
            started = 1
        } else if (mark == quote) {
            quote = ""
        } else if (quote != "") {
            word = word mark
        } else if (mark ~ /["']/) {
            quote = mark
            started = 1
        } else if (started) {
            list[++list[0]] = word
            word = started = ""
        }
    }
}

function text_of(path,    line, text) {
    while ((getline line < path) > 0) text = text line "\n"
    close(path)
    return text
}

function output_of(command,    line, text) {
    while ((command | getline line) > 0) text = text line "\n"
    close(command)
    return text
}

# Runs BEFORE PATH... AFTER for the keys of `paths`, in as many commands as that takes. Returns the lines of output.
function for_paths(before, paths, after, lines,    path, batch, text) {
    for (path in paths) {
        batch = batch " " quoted(path)
        if (length(batch) > 30000) {
            text = text output_of(before batch " " after)
            batch = ""
        }
    }
    if (batch != "") text = text output_of(before batch " " after)
    return text == "" ? 0 : split(text, lines, "\n") - 1
}

# For each of the paths that exists, sets kind_of, inode_of, size_of, modified_at, changed_at and version_of.
function examine(paths, as_links,    lines, count, field, path) {
    count = for_paths("exec stat " (as_links ? "" : "-L ") "-c '%f|%d|%i|%s|%y|%z|%n'", paths, "2>/dev/null", lines)
    for (; count > 0; count--) {
        split(lines[count], field, "|")
        path = substr(lines[count], length(field[1] field[2] field[3] field[4] field[5] field[6]) + 7)
        kind_of[path] = KINDS[substr(field[1], 1, 1)]
        inode_of[path] = field[2] ":" field[3]
        size_of[path] = field[4]
        modified_at[path] = field[5]
        changed_at[path] = field[6]
        # The device is left out, since each container has its own.
        version_of[path] = field[3] " " field[4] " " field[5] " " field[6]
    }
}

# One spelling for a path, which no command takes for an option.
function spelled(path) {
    if (path ~ /^\//) return path
    sub(/^(\.\/+)+/, "", path)
    return path == "." || path == "" ? "." : "./" path
}

function folder_of(path) {
    sub(/\/[^\/]*$/, "", path)
    return path
}
