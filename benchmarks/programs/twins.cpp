// Small programs with one fault each, chosen by name. -DCURED applies the cure of its finding.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#ifdef CURED
constexpr bool cured = true;
#else
constexpr bool cured = false;
#endif
#define APART [[gnu::noipa]] static

static unsigned long mixed(unsigned long n) {
    n = (n + 1) * 0x9E3779B97F4A7C15;
    return (n ^ n >> 29) * 0xBF58476D1CE4E5B9 >> 16;
}

APART double column_sums() {
    constexpr int rows = 3000, columns = 1500;
    std::vector<double> matrix(rows * columns, 1), sums(columns);
    for (int pass = 0; pass < 80; pass++) {
        if (cured) {
            for (int r = 0; r < rows; r++)
                for (int c = 0; c < columns; c++) sums[c] += matrix[r * columns + c];
        } else {
            for (int c = 0; c < columns; c++)
                for (int r = 0; r < rows; r++) sums[c] += matrix[r * columns + c];
        }
    }
    return sums[7];
}

struct Account {
    long balance;
#ifndef CURED
    long opened, limit;
    char owner[40];
#endif
};

APART double balances() {
    std::vector<Account> accounts(1000000, Account{1});
    long total = 0;
    for (int pass = 0; pass < 300; pass++)
        for (Account &account : accounts) total += account.balance ^ pass;
    return total;
}

APART double product() {
    constexpr int side = 256, pitch = side + 8 * cured;
    std::vector<double> a(side * pitch, 1), b(side * pitch, 2), c(side * pitch);
    for (int pass = 0; pass < 30; pass++)
        for (int i = 0; i < side; i++)
            for (int j = 0; j < side; j++) {
                double sum = 0;
                for (int k = 0; k < side; k++) sum += a[i * pitch + k] * b[k * pitch + j];
                c[i * pitch + j] += sum;
            }
    return c[5];
}

APART double species() {
    constexpr int count = 24, cells = 4096, pitch = cells + 8 * cured;
    std::vector<long> amounts(count * pitch, 1), totals(cells);
    for (int pass = 0; pass < 8000; pass++)
        for (int cell = 0; cell < cells; cell++) {
            long sum = pass;
#pragma GCC unroll 24
            for (int n = 0; n < count; n++) sum = sum * 3 + amounts[n * pitch + cell];
            totals[cell] ^= sum;
        }
    return totals[9];
}

APART double searches() {
    constexpr long keys = 400000;
    long total = 0;
    std::map<unsigned long, long> tree;
    std::vector<std::pair<unsigned long, long>> sorted;
    for (long n = 0; n < keys; n++) {
        if (cured) sorted.emplace_back(mixed(n), n);
        else tree[mixed(n)] = n;
    }
    std::sort(sorted.begin(), sorted.end());
    for (long n = 0; n < 1500000; n++) {
        unsigned long key = mixed(mixed(n) % keys);
        std::pair least(key, 0L);
        if (cured) total += std::lower_bound(sorted.begin(), sorted.end(), least)->second;
        else total += tree.find(key)->second;
    }
    return total;
}

APART double probes() {
    constexpr long slots = 1 << 24;
    std::vector<unsigned> table(slots, 3);
    unsigned long state = 0;
    for (long n = 0; n < 20000000; n++) {
        if (cured) __builtin_prefetch(&table[mixed(n + 16) % slots]);
        unsigned long value = table[mixed(n) % slots];
        for (int round = 0; round < 4; round++) value = mixed(value + n);
        state ^= value;
    }
    return state;
}

#ifdef CURED
[[gnu::optimize("O3"), gnu::target_clones("arch=x86-64-v3", "default")]]
#else
[[gnu::noipa]]
#endif
static void blend(float *out, const float *in, float weight, int count) {
    for (int i = 0; i < count; i++) out[i] = out[i] * weight + in[i] * (1 - weight);
}

APART double blending() {
    std::vector<float> out(20000, 1), in(20000, 2);
    for (int pass = 0; pass < 50000; pass++) blend(out.data(), in.data(), 0.5f, out.size());
    return out[3];
}

APART double variance() {
    std::vector<double> values(500000, 1.5);
    double total = 0;
    for (int pass = 0; pass < 1500; pass++) {
        double sum = 0, *data = values.data();
#ifdef CURED
#pragma omp simd reduction(+ : sum)
#endif
        for (size_t i = 0; i < values.size(); i++) sum += (data[i] - pass) * (data[i] - pass);
        total += sum;
    }
    return total;
}

APART long count_spaces(const std::string &text, size_t from) {
    return std::count(text.begin() + from, text.begin() + from + 3000, ' ');
}

APART double pages() {
    const std::vector<std::string> book(8, std::string(100000, 'a'));
    long total = 0;
    for (int n = 0; n < 200000; n++) {
        std::conditional_t<cured, const std::string &, std::string> page = book[n % 8];
        total += count_spaces(page, n % 1000);
    }
    return total;
}

APART double smooth(const double *from, double *to, long count) {
    for (long i = 1; i < count - 1; i++) to[i] = (from[i - 1] + from[i] + from[i + 1]) / 3;
    return to[count / 2];
}

APART double scratch() {
    constexpr long count = 5000000;
    std::vector<double> field(count, 1);
    double total = 0, *buffer = nullptr;
    for (int step = 0; step < 30; step++) {
        if (!buffer) buffer = static_cast<double *>(std::malloc(count * sizeof *buffer));
        total += smooth(field.data(), buffer, count);
        if (!cured) std::free(buffer), buffer = nullptr;
    }
    std::free(buffer);
    return total;
}

APART double updates() {
    std::vector<double> x(8000000, 1), y(x), z(x);
    const long count = x.size();
    for (int step = 0; step < 50; step++) {
        if (cured) {
            for (long i = 0; i < count; i++) y[i] += 0.5 * x[i], z[i] += y[i] * x[i];
        } else {
            for (long i = 0; i < count; i++) y[i] += 0.5 * x[i];
            for (long i = 0; i < count; i++) z[i] += y[i] * x[i];
        }
    }
    return z[11];
}

APART double transposes() {
    constexpr int side = 2000, tile = cured ? 20 : side;
    std::vector<float> from(side * side, 1), to(side * side);
    for (int pass = 0; pass < 60; pass++)
        for (int top = 0; top < side; top += tile)
            for (int left = 0; left < side; left += tile)
                for (int r = top; r < top + tile; r++)
                    for (int c = left; c < left + tile; c++) to[c * side + r] += from[r * side + c];
    return to[9];
}

struct Body {
    float x, y, speed;
#ifndef CURED
    float trail[29];
#endif
};

APART double bodies() {
    std::vector<Body> all(100000, Body{1, 2, 3});
    for (int step = 0; step < 2500; step++)
        for (Body &body : all) body.x += body.speed, body.y -= body.speed;
    return all[5].x;
}

APART void draw(std::vector<int> &pixels, int frame) {
    for (size_t i = 0; i < pixels.size(); i++) pixels[i] = frame + i;
}

APART double frames() {
    std::vector<int> pixels(20000000);
    for (int frame = 0; frame < 60; frame++) {
        if (!cured) std::memset(pixels.data(), 0, pixels.size() * sizeof(int));
        draw(pixels, frame);
    }
    return pixels[4];
}

struct Record {
    long words[64];
};

APART double collecting() {
    long total = 0;
    for (int round = 0; round < 150000; round++) {
        std::vector<Record> records;
        if (cured) records.reserve(65);
        for (int n = 0; n < 65; n++) records.push_back(Record{{round, n}});
        total += records[round % 65].words[1];
    }
    return total;
}

APART long fill(int *cells, int seed) {
    for (int i = 0; i < 24; i++) cells[i] = seed * i;
    return cells[seed % 24];
}

APART double workspaces() {
    long total = 0;
    for (int n = 0; n < 10000000; n++) {
        int local[24], *cells = cured ? local : new int[24];
        total += fill(cells, n);
        if (!cured) delete[] cells;
    }
    return total;
}

APART double owners() {
    constexpr long keys = 1 << 19, slots = 4 * keys;
    std::unordered_map<unsigned long, long> nodes;
    std::vector<std::pair<unsigned long, long>> open(cured * slots);
    auto value = [&](unsigned long key) -> long & {
        if (!cured) return nodes[key];
        long at = key % slots;
        while (open[at].first && open[at].first != key) at = (at + 1) % slots;
        open[at].first = key;
        return open[at].second;
    };
    for (long n = 0; n < 8000000; n++) value(mixed(mixed(n) % keys))++;
    return value(mixed(1));
}

APART double trail() {
    struct Step {
        Step *next;
        long length, spare[6];
    };
    constexpr long count = 1 << 20, leap = cured ? 1 : 400009;
    std::vector<Step> steps(count);
    for (long n = 0; n < count; n++) steps[n] = {&steps[(n + leap) % count], n};
    long total = 0;
    const Step *at = steps.data();
    for (long n = 0; n < 12 * count; n++) total += at->length, at = at->next;
    return total;
}

APART double norms() {
    std::vector<float> values(3000, 0.5f);
    double total = 0;
    for (int pass = 0; pass < 250000; pass++) {
        float sum = 0, *data = values.data();
#ifdef CURED
#pragma omp simd reduction(+ : sum)
#endif
        for (size_t i = 0; i < values.size(); i++) sum += __builtin_fabsf(data[i] - pass);
        total += sum;
    }
    return total;
}

APART double energies() {
    std::vector<double> mass(30000, 2), speed(30000, 3);
    const double *m = mass.data(), *v = speed.data();
    const long count = mass.size();
    double total = 0;
    for (int step = 0; step < 30000; step++) {
        double sum = 0;
#ifdef CURED
#pragma omp simd reduction(+ : sum)
#endif
        for (long i = 0; i < count; i++) sum += m[i] * v[i] * v[i];
        total += sum, speed[step] += 1;
    }
    return total;
}

struct Label {
    char name[56], supplier[32];
};

struct Article {
    int count, price;
#ifndef CURED
    Label label;
#endif
};

APART double inventory() {
    constexpr long count = 600000;
    std::vector<Article> articles(count, Article{3, 5});
    std::vector<Label> labels(cured * count);
    long worth = 0;
    for (int day = 0; day < 400; day++)
        for (Article &article : articles) worth += long(article.count++) * article.price;
    return worth + labels.size();
}

int main(int argc, char **argv) {
#define RUN(name) \
    if (argc > 1 && !std::strcmp(argv[1], #name)) return std::printf("%g\n", name()) < 0;
    RUN(column_sums) RUN(balances) RUN(product) RUN(species) RUN(searches) RUN(probes)
    RUN(blending) RUN(variance) RUN(pages) RUN(scratch) RUN(updates)
    RUN(transposes) RUN(bodies) RUN(frames) RUN(collecting) RUN(workspaces) RUN(owners)
    RUN(trail) RUN(norms) RUN(energies) RUN(inventory)
    return 2;
}
