#!/bin/sh
# chores.sh ROUNDS: work for five programs from Debian, on other input in each round.
set -eu

sqlite3 :memory: 'select sum(value % 7) from generate_series(1, 1000000)'
[ "$1" = 0 ] || head -n "$1" <<'ROUNDS' |
map csv map<std::string, std::string>
deque json deque<std::string>
unordered_map decimal unordered_map<long, std::string>
list email list<std::string>
random random piecewise_linear_distribution<double>
valarray heapq valarray<long>
fstream gzip basic_filebuf<char32_t>
future queue shared_future<std::string>
forward_list string forward_list<std::string>
set textwrap multiset<std::string>
ROUNDS
while read -r header module type; do
    echo "#include <string>
          #include <$header>
          template class std::$type;" | clang++ -O1 -x c++ -c - -o chore.o
    python3-dbg -m pydoc "$module" > chore.txt
    echo "#include <$header>" | clang++ -E -x c++ - >> chore.txt
    perl -ne '$seen{$_}++ for /\w+/g; END { print "$_,$seen{$_}\n" for sort keys %seen }' \
        chore.txt > chore.csv
    sqlite3 :memory: 'create table words(word, count int)' '.import --csv chore.csv words' \
        'select sum(a.count * b.count) from words a join words b on a.count = b.count
         where a.count > 3 group by substr(a.word, 1, 3)' < /dev/null
    xz --force chore.txt
done
