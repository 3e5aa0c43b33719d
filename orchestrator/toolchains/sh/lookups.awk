# Runs after a compile, on the lists of the files that it read. Works out what must hold for the object to be right.
# Writes SCRATCH.d, the files whose content ccache checks, and SCRATCH.notes, a script that checks the rest: that no
# header would now be found first, or at all. The script also repeats the compile's messages and make rules.

function note_read(path) {
    # nvcc's own temporary files are gone by now. CMake's probe keeps them under other names.
    if (path ~ /(^|\/)tmpxft_|^</ || probe == "id" && path ~ /^(\.\/)?tmp\//) return
    read[spelled(path)]
}

function read_list(path,    line, count, words, i, past_targets, goes_on) {
    while ((getline line < path) > 0) {
        if (family == "clang") {
            note_read(line)
            continue
        }
        goes_on = sub(/\\$/, "", line)
        count = split(replaced(line, "\\ ", "\001"), words, " ")
        for (i = 1; i <= count; i++) {
            if (past_targets) note_read(replaced(replaced(replaced(words[i], "\001", " "), "\\#", "#"), "$$", "$"))
            else past_targets = words[i] ~ /:$/
        }
        if (!goes_on) break
    }
    close(path)
}

function read_given(    line, kind, value) {
    while ((getline line < (SCRATCH ".given")) > 0) {
        kind = substr(line, 1, index(line, " ") - 1)
        value = substr(line, length(kind) + 2)
        if (kind == "family") family = value
        if (kind == "timed") timed = 1
        if (kind == "watched") watched[value]
        if (kind == "forced") precompilable[want("\"" value "\"", "./")]
        if (kind == "macro" && sub(/=/, " ", value)) scan_line("#define " value, source)
    }
}

# Fills chain[PASS, 1..], the folders in the order of the search. One that was passed over as missing or as a duplicate
# has no known place, so it comes first and ends no search; nor does one that serves only "NAME".
function read_search(    line, is_listing, is_firm, exists, count) {
    pass_count = 1
    while ((getline line < (SCRATCH ".search")) > 0) {
        if (line ~ /search starts here:$/) {
            is_listing = 1
            is_firm = line ~ /</
        } else if (line ~ /^End of search list/) {
            chain_length[pass_count++] = count
            count = is_listing = is_firm = 0
        } else if (is_listing ? sub(/^ /, "", line) : line ~ /^ignoring [a-z]* directory "/) {
            exists = line !~ /^ignoring nonexistent/
            if (!is_listing) gsub(/^[^"]*"|"$/, "", line)
            if (line ~ /\((headermap|framework directory)\)$/) refuse("the search for headers is not understood")
            sub(/\/+$/, "", line)
            chain[pass_count, ++count] = line = line == "" ? "/." : spelled(line)
            firm[pass_count, count] = is_firm
            searched[line]
            # A probe tells CMake which of the folders exist.
            if (probe) checks[(exists ? "" : "! ") "-d " restorable(line)]
        }
    }
    if (!--pass_count) refuse("the compiler does not say where it looks for headers")
}

# A name that a macro gave is that of a file that was read, from one of the folders. gcc resolves links in some.
function want_computed(    folder, real, count, roots, path, root) {
    for (folder in computing) count = 1
    if (!count) return
    for (folder in searched) roots[folder]
    count = for_paths("for folder in", searched, "; do (cd -P \"$folder\" && pwd -P) 2>/dev/null; done", real)
    for (; count > 0; count--) roots[real[count]]
    for (path in read) {
        for (root in roots) {
            if (index(path, root "/") != 1) continue
            wanted["", substr(path, length(root) + 2)]
            for (folder in computing) wanted[folder, substr(path, length(root) + 2)]
        }
        for (folder in computing) if (index(path, folder "/") == 1) wanted[folder, substr(path, length(folder) + 2)]
    }
}

function place(folder, name) {
    return name ~ /^\// ? name : folder == "." ? spelled(name) : folder "/" name
}

# Most places lie in folders that do not exist, so those are looked at first.
function examine_places(    pair, parts, names, name, folder, places, path, parents, reachable) {
    for (pair in wanted) {
        split(pair, parts, SUBSEP)
        names[parts[2]]
        if (parts[1] != "") places[place(parts[1], parts[2])] = parts[2]
    }
    for (name in names) for (folder in searched) places[place(folder, name)] = name
    for (path in places) parents[folder_of(path) "/"]
    for (path in read) parents[folder_of(path) "/"]
    examine(parents)
    for (path in places) {
        if (kind_of[folder_of(path) "/"] != "folder") continue
        if (!(path in read)) reachable[path]
        if (places[path] in precompilable) reachable[path ".gch"]
    }
    examine(reachable)
}

function note_absent(path,    folder) {
    folder = folder_of(path)
    if (!(path in noted)) absent[folder] = absent[folder] substr(path, length(folder) + 2) "/"
    noted[path]
}

# A path that leads to a file that was read under another. Mostly it is enough that their folders stay one.
function note_same(path, other,    folder, other_folder) {
    folder = folder_of(path) "/"
    other_folder = folder_of(other) "/"
    if (inode_of[folder] == inode_of[other_folder] && substr(path, length(folder)) == substr(other, length(other_folder))) {
        path = folder
        other = other_folder
    }
    checks[restorable(path) " -ef " restorable(other)]
}

# Notes what must stay true of one place where a name was looked for. Returns whether the file is there.
function visit(path, name) {
    # gcc takes a precompiled header in its stead, and does not list what that was made from.
    if (name in precompilable && family != "clang") {
        if ((path ".gch") in inode_of) refuse("a precompiled header is in reach")
        checks["! -e " restorable(path ".gch")]
    }
    if (kind_of[path] != "file") {
        note_absent(path)
        return 0
    }
    if (path in noted) return 1
    noted[path]
    watched[path]
    if (inode_of[path] in read_as) {
        explained[inode_of[path]]
        if (!(path in read)) note_same(path, read_as[inode_of[path]])
    } else if (size_of[path] in once_sizes || imports && size_of[path] in read_sizes) {
        # gcc reads a copy of a `#pragma once` file to compare them, and then leaves it out of its list.
        compared[path]
    } else if (name in tested) {
        checks["-f " restorable(path)]
    }
    return 1
}

function follow_lookups(    pair, parts, name, goes_on, done, pass, i) {
    for (pair in wanted) {
        split(pair, parts, SUBSEP)
        name = parts[2]
        goes_on = all_continued || name in continued
        if (parts[1] != "" && visit(place(parts[1], name), name) && !goes_on || name in done) continue
        done[name]
        for (pass = 1; pass <= pass_count; pass++)
            for (i = 1; i <= chain_length[pass]; i++)
                if (visit(place(chain[pass, i], name), name) && firm[pass, i] && !goes_on) break
    }
}

# A file that changed during the compile may not be what the compiler saw. So may one behind a link that changed, or
# in a folder that was moved into place. The build's own folders get new times for other reasons too.
function check_nothing_changed(    path, unseen, above, start) {
    watched[start = SCRATCH ".start"]
    for (path in watched) {
        for (; path ~ /\// && !(path in above); path = folder_of(path)) {
            above[path]
            if (!(path in changed_at)) unseen[path]
        }
    }
    examine(unseen)
    start = changed_at[start]
    for (path in above) {
        if (changed_at[path] <= start) continue
        if (kind_of[path] == "file" || path !~ /^(\.|\/src|\/matrix|\/tmp$)/ && modified_at[path] <= start) refuse(CHANGED)
    }
    examine(above, "as links")
    for (path in above) if (kind_of[path] == "link" && changed_at[path] > start) refuse(CHANGED)
}

# Quoted for the notes, which a build with other random folders will run.
function restorable(text) {
    return numbered(quoted(text), "'\"$sb_folder_", "\"'")
}

# nvcc's line info holds the times of the files. The source's are pinned, and what the build writes has no lasting one.
function note_times(notes,    path, paths, times) {
    for (path in read) {
        if (path ~ /^(\.|\/src|\/matrix)\// || numbered(path) != path) continue
        paths = paths " " quoted(path)
        times = times modified_at[path] "\n"
    }
    sub(/\n$/, "", times)
    if (paths != "") print "[ \"$(stat -L -c %y" paths ")\" = " quoted(times) " ] || return" >notes
}

function write_notes(    notes, folder, lists, count, text) {
    notes = SCRATCH ".notes"
    for (folder in absent) {
        if (!(absent[folder] in lists)) print "sb_" (lists[absent[folder]] = ++count) "=" quoted(absent[folder]) >notes
        print "sb_lacks " restorable(folder "/") " \"$sb_" lists[absent[folder]] "\" || return" >notes
    }
    for (text in checks) print "[ " text " ] || return" >notes
    if (timed) note_times(notes)
    print "sb_repeat() {" >notes
    if ((text = text_of(SCRATCH ".out")) != "") print "printf %s " restorable(text) >notes
    if ((text = text_of(SCRATCH ".err")) != "") print "printf %s " restorable(text) " >&2" >notes
    if (rules != "") print "printf %s " restorable(text_of(rules)) " >\"$sb_rules\"" >notes
    print ":\n}" >notes
}

# ccache has each random folder open under its number, which gives the files in it a lasting name.
function write_dependency(path) {
    path = replaced(replaced(replaced(numbered(path, "/proc/self/fd/", ""), " ", "\\ "), "#", "\\#"), "$", "$$")
    printf " %s", path >(SCRATCH ".d")
}

BEGIN {
    CHANGED = "a file changed during the compile"
    source = spelled(ENVIRON["SAMEBUILD_SOURCE"])
    probe = ENVIRON["SAMEBUILD_PROBE"]
    rules = ARGV[1]
    read_given()
    read[source]
    if (family == "gcc" && rules != "") read_list(rules)
    for (at = 2; at < ARGC; at++) read_list(ARGV[at])
    examine(read)
    for (file in read) {
        if (kind_of[file] != "file") refuse("a header's name cannot be read from the compiler's list")
        read_as[inode_of[file]] = file
        read_sizes[size_of[file]]
        watched[file]
        scan(file)
        read_count++
    }
    for (file in precompilable) if (read_count == 1) refuse("the compiler does not list the headers that it read")
    scan_all_tests()
    # gcc includes the first by itself, and the code that nvcc generates the others.
    want("<stdc-predef.h>")
    if (family == "nvcc") for (file in read) if (match(file, /\/(crt\/[a-z_]*|fatbinary_section)\.h$/)) want("<" substr(file, RSTART + 1) ">")
    read_search()
    want_computed()
    examine_places()
    follow_lookups()
    for (file in read) if (file != source && !(inode_of[file] in explained)) opaque = 1
    check_nothing_changed()
    write_notes()
    printf "object:" >(SCRATCH ".d")
    for (file in read) write_dependency(file)
    for (file in compared) write_dependency(file)
    print "" >(SCRATCH ".d")
    print "sb_refusal= sb_opaque=" opaque
    exit
}
