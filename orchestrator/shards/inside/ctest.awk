# Reads the durations, then what `ctest --show-only=json-v1` prints, which has one value a line. Names stay in JSON.
# Prints "test NAME" for each test, "fixture NAME" for those that ctest adds to every shard that needs them, and
# "group MILLISECONDS ,NUMBER,NUMBER" for the tests that must stay together, numbered as `ctest -I` counts them.

function value(text) { sub(/^ *("[a-z]+" : )?/, "", text); sub(/,$/, "", text); return text }
function root(test) { while (test in joined) test = joined[test]; return test }
function join(one, other) { one = root(one); other = root(other); if (one != other) joined[other] = one }

FILENAME == ARGV[1] { seconds[substr($0, index($0, " ") + 1)] = $1; next }
/^  "/ { in_tests = /"tests"/ }
!in_tests { next }
/^      "name" : / { names[++count] = value($0); numbers[names[count]] = count }
/^          "name" : / { property = value($0) }
/^            "/ {
    if (property == "\"DEPENDS\"") { waiter[++waits] = count; awaited[waits] = value($0) }
    if (property == "\"FIXTURES_REQUIRED\"" && !(value($0) in first_user)) first_user[value($0)] = count
    if (property == "\"FIXTURES_SETUP\"" || property == "\"FIXTURES_CLEANUP\"") fixture[count] = value($0)
}

END {
    for (wait = 1; wait <= waits; wait++)
        if (awaited[wait] in numbers && !(waiter[wait] in fixture) && !(numbers[awaited[wait]] in fixture))
            join(numbers[awaited[wait]], waiter[wait])
    for (test = 1; test <= count; test++) {
        print "test " names[test]
        if (test in fixture) print "fixture " names[test]
        if (names[test] in seconds) { known++; total += seconds[names[test]] }
        if (test in fixture && fixture[test] in first_user) join(first_user[fixture[test]], test)
    }
    for (test = 1; test <= count; test++) {
        weight[root(test)] += names[test] in seconds ? seconds[names[test]] : known ? total / known : 1
        members[root(test)] = members[root(test)] "," test
    }
    for (test in members) printf "group %d %s\n", weight[test] * 1000 + 0.5, members[test]
}
