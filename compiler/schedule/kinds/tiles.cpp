#include "compiler/schedule/kinds/tiles.hpp"

#include "compiler/schedule/emit/run.hpp"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace krn::schedule {
namespace {

// With no more points than this along one side, a tile is mostly padding, and the cache does its work better.
constexpr int64_t thin_side = 32;
/// An axis up to this long wastes too much of a tile's side, which had better go on through the next.
constexpr int64_t short_side = 48;
/// A shorter side has too few whole tiles to gain by a skew.
constexpr int64_t long_side = 256;
constexpr uint32_t sector_bytes = 32;
/// Points that a thread loads together.
constexpr int64_t most_at_once = 24;
/// A core that turns points one by one takes strips whose lines all stay in its cache.
constexpr uint32_t strip_of_points = 64;

/// So that a column of the tile lies in every bank.
int64_t pitch_of(const std::vector<const Instr*>& loads, int64_t side) {
    unsigned narrowest = 4;
    for (const Instr* load : loads) narrowest = std::min(narrowest, abi::size_of(load->type));
    return side + 4 / narrowest;
}

uint64_t bytes_of(const Transposed& transposed, uint32_t side, uint32_t skew = 0) {
    return transposed.bytes * (side + skew) * pitch_of(transposed.loads, side);
}

/// A larger tile leaves a processor too few groups to hide their barriers.
uint64_t ideal_bytes(const Job& job) { return std::min<uint64_t>(17000, job.machine.shared_kib * 1024 / 3); }

/// The loads that had better be made along another axis, or none if tiles cannot hold them.
Transposed find_loads(const Job& job, const std::function<bool(const Stage&, const Access&, size_t axis)>& turns) {
    const Task& task = job.task;
    Accesses& accesses = job.accesses;
    if (!job.narrow || job.kernel.settings.sanitize || task.reduces() || task.axes.size() < 2 ||
        task.first().has_effects)
        return {};
    Transposed found;
    for (const Fusion::Member& member : task.members) {
        const Stage& stage = *member.stage;
        // The loads are made ahead of everything else, so only arithmetic, loads and checks may stand before them.
        const auto ends_prefix = [](const Instr* instr) {
            return !instr->blocks.empty() || instr->kind == Kind::Variable;
        };
        const auto prefix_end = std::ranges::find_if(stage.body(), ends_prefix);
        std::unordered_set<const Instr*> new_data; // What depends on arrays that this launch writes.
        ir::walk(stage.body(), [&](Instr* instr) {
            const auto is_new = [&](Value from) { return task.written.contains(from) || new_data.contains(from); };
            if (instr->kind != Kind::Store && std::ranges::any_of(instr->operands, is_new)) new_data.insert(instr);
        });
        for (const Access& access : accesses.of(stage).list) {
            if (access.writes || new_data.contains(access.instr) ||
                std::find(stage.body().begin(), prefix_end, access.instr) == prefix_end)
                continue;
            for (size_t axis = 0; axis < task.axes.size(); ++axis) {
                const bool may_choose = found.loads.empty() || axis == found.down;
                if (!may_choose || !turns(stage, access, axis)) continue;
                found.down = axis;
                found.loads.push_back(access.instr);
                found.bytes += abi::size_of(access.type);
                break;
            }
        }
        const bool checks_new_data = accesses.of(stage).has_checks && !new_data.empty();
        if (checks_new_data || accesses.of(stage).instructions > 200) return {};
    }
    return bytes_of(found, 32) <= std::min(2 * ideal_bytes(job), job.target.max_shared_bytes) ? found : Transposed();
}

/// The loads that share a short last axis with the stores, and then go on along another axis than those do.
Transposed find_shuffled(const Job& job) {
    const std::vector<const Access*> all = job.in_memory();
    const auto store = std::ranges::find_if(all, &Access::writes);
    if (store == all.end() || job.task.axes.size() < 3) return {};
    const size_t next = job.continuation(**store, job.across);
    return find_loads(job, [&](const Stage&, const Access& load, size_t axis) {
        return next != job.across && axis != job.across && axis != next && job.step_of(load, job.across) == 1 &&
               job.step_of(load, next) != 0 && job.continuation(load, job.across) == axis;
    });
}

Transposed find_tiled(const Job& job) {
    const Transposed found = find_transposed(job);
    return found.loads.empty() ? find_shuffled(job) : found;
}

/// The axes of the side along which the stores go, and of that along which the loads go, from the outermost in.
std::array<std::vector<size_t>, 2> sides_of(const Job& job, const Transposed& found, uint32_t spans) {
    const std::vector<const Access*> all = job.in_memory();
    const auto store = std::ranges::find_if(all, &Access::writes);
    const std::array guides{store == all.end() ? all[0] : *store,
                            *std::ranges::find(all, found.loads[0], &Access::instr)};
    std::array<std::vector<size_t>, 2> sides{{{job.across}, {found.down}}};
    std::vector<size_t> left;
    for (size_t axis = 0; axis < job.task.axes.size(); ++axis)
        if (axis != job.across && axis != found.down) left.push_back(axis);
    // Where memory goes on along an axis that is taken, any other still saves the threads past a short axis' end.
    for (const bool takes_any : {false, true}) {
        for (size_t turn = 0; turn < 2 * (spans - 1) && !left.empty(); ++turn) {
            std::vector<size_t>& side = sides[turn % 2];
            const size_t next = takes_any ? left.back() : job.continuation(*guides[turn % 2], side[0]);
            if (side.size() < spans && std::erase(left, next) != 0) side.insert(side.begin(), next);
        }
    }
    return sides;
}

bool only_moves(const Job& job) {
    return std::ranges::none_of(job.task.members, [](const Fusion::Member& member) {
        return ir::contains(member.stage->body(), [](const Instr* instr) {
            return instr->kind == Kind::Compute && abi::is_float(instr->type) && instr->op != Op::Cast;
        });
    });
}

Value length_of(Job& job, const std::vector<size_t>& side) {
    Value length = job.b.i64(1);
    for (const size_t axis : side) length = job.b.mul(length, job.extent(axis));
    return length;
}

Value is_thick(Job& job, const Transposed& found, uint32_t spans) {
    const auto [first, second] = sides_of(job, found, spans);
    return job.b.lt(job.b.i64(thin_side), job.b.min(length_of(job, first), length_of(job, second)));
}

/// Lists the same tiles with a skew, for the sizes at which they pay and their stores would split sectors.
void list_skewed(const Job& job, const Transposed& found, Tiles tiles, const std::function<Value(Job&)>& pays,
                 Candidates& candidates) {
    const std::vector<const Access*> all = job.in_memory();
    const auto store = std::ranges::find_if(all, &Access::writes);
    if (store == all.end() || !job.is_dense(**store)) return;
    const uint32_t sector = sector_bytes / abi::size_of((*store)->type);
    tiles.skew = std::max(sector, tiles.threads / tiles.side);
    candidates.push_back({tiles, [=](Job& own) {
                              Builder& b = own.b;
                              Value length = length_of(own, sides_of(own, found, tiles.spans)[0]);
                              Value splits = b.ne(b.both(length, b.i64(sector - 1)), b.i64(0));
                              return b.both(pays(own), b.both(splits, b.le(b.i64(long_side), length)));
                          }});
}

/// A tile that meets an edge is gathered, and so are the components of points. Plain moves are then quicker.
void list_for_core(const Job& job, const Transposed& found, Candidates& candidates) {
    const uint32_t threads = job.group_of(block_threads);
    const uint32_t side = std::max(threads, found.bytes >= 4 ? 16U : 32U);
    const auto is_beside_first = [&](const Instr* load) { return load->operands[0] == found.loads[0]->operands[0]; };
    const auto has_many_edges = [=](Job& own) {
        Builder& b = own.b;
        const auto is_odd = [&](Value size) {
            return b.both(b.lt(size, b.i64(long_side / 2)), b.ne(b.both(size, b.i64(side - 1)), b.i64(0)));
        };
        return b.either(is_odd(own.extent(own.across)), is_odd(own.extent(found.down)));
    };
    if (only_moves(job))
        candidates.push_back({Chunks{1, strip_of_points}, std::ranges::count_if(found.loads, is_beside_first) > 1
                                                              ? always
                                                              : std::function<Value(Job&)>(has_many_edges)});
    const auto is_large = [=](Job& own) {
        return own.b.le(own.b.i64(long_side), own.b.min(own.extent(own.across), own.extent(found.down)));
    };
    if (side < 32) candidates.push_back({Tiles{threads, 32}, is_large});
    candidates.push_back({Tiles{threads, side}, always});
}

/// A group reads a square with neighbouring threads along the second side, and runs it with them along the first.
struct TileCode {
    int64_t tile;
    int64_t skew;
    std::array<Run, 2> sides;
    std::vector<size_t> others; ///< The axes of neither.
    std::vector<const Instr*> loads;

    void operator()(Emitter& e) const;
};

void TileCode::operator()(Emitter& e) const {
    Builder& b = e.b;
    const int64_t pitch = pitch_of(loads, tile);
    const int64_t lanes = std::min<int64_t>(e.function.threads, tile);
    const int64_t lines = e.function.threads / lanes;
    Point plane(e.extents.size());
    Values shape;
    for (const size_t axis : others) shape.push_back(e.extents[axis]);
    for (size_t k = 0; Value index : split_index(b, shape, e.below(e.group(2), b.product(shape)))) {
        plane[others[k]] = e.below(index, shape[k]);
        ++k;
    }
    const Values lengths{sides[0].length(e), sides[1].length(e)};
    Values corner;
    for (const unsigned side : {0, 1}) corner.push_back(e.bounded(b.mul(e.group(side), b.i64(tile)), e.most));
    corner[0] = b.sub(corner[0], b.i64(skew));
    Values tiles;
    for (const Instr* load : loads) tiles.push_back(e.share((tile + skew) * pitch * abi::size_of(load->type), "tile"));

    // Where a line's share of the tile starts, so that it starts a sector of a dense array.
    const auto start_of = [&](Point line) {
        for (const size_t axis : sides[0].axes) line[axis] = b.i64(0);
        return b.sub(b.i64(skew), b.both(dense_index(b, e.extents, line), b.i64(skew - 1)));
    };
    // Calls `body` with the points that this thread takes, their places in the tile, and whether they exist. One past
    // an edge repeats the last, so that no branch stands between the loads.
    using Body = std::function<void(const std::vector<Point>&, const Values& places, const Values& present)>;
    const auto sweep = [&](size_t fast, bool is_whole, const Body& body) {
        const int64_t height = fast == 0 ? tile : tile + skew;
        int64_t together = std::clamp<int64_t>(most_at_once * lanes / tile, 1, height / lines);
        while (height / lines % together != 0) --together;
        const auto batch = [&](Value first_line) {
            std::vector<Point> points;
            Values places;
            Values present;
            for (int64_t line = 0; line < together; ++line) {
                for (int64_t first = 0; first < tile; first += lanes) {
                    Values at(2);
                    at[fast] = b.add(b.rem(e.thread(), b.i64(lanes)), b.i64(first));
                    at[1 - fast] = b.add(b.add(lines > 1 ? b.div(e.thread(), b.i64(lanes)) : b.i64(0), first_line),
                                         b.i64(line * lines));
                    Point& point = points.emplace_back(plane);
                    Value exists = b.boolean(true);
                    for (const size_t side : {1, 0}) {
                        if (side == 0 && fast == 0 && skew != 0) at[0] = b.add(at[0], start_of(point));
                        Value position = b.add(corner[side], at[side]);
                        if (!is_whole) {
                            Value nearest = side == 0 && skew != 0 ? b.max(position, b.i64(0)) : position;
                            nearest = b.min(nearest, b.sub(lengths[side], b.i64(1)));
                            exists = b.both(exists, b.eq(std::exchange(position, nearest), nearest));
                        }
                        sides[side].place(e, point, position);
                    }
                    places.push_back(b.add(b.mul(at[0], b.i64(pitch)), at[1]));
                    if (!is_whole) present.push_back(exists);
                }
            }
            body(points, places, present);
        };
        if (together * lines == height)
            e.scoped([&] { batch(b.i64(0)); });
        else
            e.loop(b.i64(0), b.i64(height), b.i64(together * lines), batch);
    };
    const auto fetch = [&](const std::vector<Point>& points, const Values& places, const Values& /*present*/) {
        for (const Fusion::Member& member : e.task.members) {
            const Block& body = member.stage->body();
            const auto is_tiled = [&](const Instr* instr) { return std::ranges::count(loads, instr) != 0; };
            const auto end = std::find_if(body.rbegin(), body.rend(), is_tiled).base();
            std::vector<Cloner> cloners;
            for (const Point& point : points) cloners.push_back(e.cloner_for(*member.stage, point));
            std::unordered_set<const Instr*> skipped; // What depends on arrays that this launch writes.
            for (auto instr = body.begin(); instr != end; ++instr) {
                const auto is_skipped = [&](Value operand) {
                    return e.task.written.contains(operand) || skipped.contains(operand);
                };
                if (std::ranges::any_of((*instr)->operands, is_skipped)) skipped.insert(*instr);
                for (size_t k = 0; k < points.size() && !skipped.contains(*instr); ++k) cloners[k].copy(*instr);
            }
            for (size_t t = 0; t < tiles.size(); ++t)
                for (size_t k = 0; k < points.size() && cloners[k].copies.contains(loads[t]); ++k)
                    b.store(tiles[t], places[k], cloners[k].copies.at(loads[t]));
        }
    };
    const auto finish = [&](const std::vector<Point>& points, const Values& places, const Values& present) {
        std::map<std::pair<const Instr*, size_t>, Value> turned;
        for (size_t t = 0; t < tiles.size(); ++t)
            for (size_t k = 0; k < points.size(); ++k)
                turned[{loads[t], k}] = b.load(loads[t]->type, tiles[t], places[k]);
        e.replace_load = [&](Cloner&, const Instr* load, const Stage&, size_t point) { return turned[{load, point}]; };
        e.run_all(points, present);
        e.replace_load = {};
    };
    const auto reaches = [&](size_t side, int64_t size) {
        return b.le(b.add(corner[side], b.i64(size)), lengths[side]);
    };
    Value is_whole = b.both(b.le(b.i64(0), corner[0]), b.both(reaches(0, tile + skew), reaches(1, tile)));
    e.when(is_whole, [&] { sweep(1, true, fetch); }, [&] { sweep(1, false, fetch); });
    b.emit(Kind::Barrier, Scalar::Void);
    e.when(is_whole, [&] { sweep(0, true, finish); }, [&] { sweep(0, false, finish); });
}

} // namespace

Transposed find_transposed(const Job& job) {
    return find_loads(job, [&](const Stage& stage, const Access& load, size_t axis) {
        const auto along = [&](size_t own) { return movement(job.accesses, stage, load, job.task.axes[own].index); };
        return along(job.across) == Movement::Strided && along(axis) == Movement::Adjacent;
    });
}

Value suits_large_tiles(Job& job, size_t down) {
    Builder& b = job.b;
    const auto suits = [&](Value size) {
        return b.either(b.le(b.i64(256), size), b.eq(b.both(size, b.i64(63)), b.i64(0)));
    };
    return b.both(suits(job.extent(job.across)), suits(job.extent(down)));
}

std::string Tiles::summary(const Job& /*job*/) const {
    return fmt::format("{1}tiles of {0} x {0}{2} through shared memory", side, skew != 0 ? "skewed " : "",
                       spans > 1 ? ", over several axes," : "");
}

Value suits_shuffled_tiles(Job& job) {
    Builder& b = job.b;
    const Transposed found = find_transposed(job).loads.empty() ? find_shuffled(job) : Transposed();
    if (found.loads.empty() || job.machine.has_cores()) return b.boolean(false);
    const int64_t longest = 2 * sector_bytes / abi::size_of(found.loads[0]->type);
    return b.both(b.lt(job.extent(job.across), b.i64(longest)), is_thick(job, found, 2));
}

void Tiles::list(Job& job, Candidates& candidates) {
    const Transposed found = find_tiled(job);
    const bool is_shuffle = find_transposed(job).loads.empty();
    if (found.loads.empty() || (is_shuffle && job.machine.has_cores())) return;
    const uint32_t threads = job.group_of(block_threads);
    const uint32_t largest = bytes_of(found, 64) <= ideal_bytes(job) ? 64 : 32;
    const auto shorter = [=](Job& own) { return own.b.min(own.extent(own.across), own.extent(found.down)); };
    if (is_shuffle) {
        list_skewed(job, found, {threads, largest, 2}, suits_shuffled_tiles, candidates);
        return candidates.push_back({Tiles{threads, largest, 2}, suits_shuffled_tiles});
    }
    if (job.machine.has_cores()) {
        list_for_core(job, found, candidates);
    } else {
        const auto has_short_axis = [=](Job& own) {
            return own.b.both(own.b.le(shorter(own), own.b.i64(short_side)), is_thick(own, found, 2));
        };
        if (job.task.axes.size() > 2) {
            list_skewed(job, found, {threads, largest, 2}, has_short_axis, candidates);
            candidates.push_back({Tiles{threads, largest, 2}, has_short_axis});
        }
        list_skewed(job, found, {threads, largest}, [=](Job& own) { return is_thick(own, found, 1); }, candidates);
        if (largest > 32)
            candidates.push_back({Tiles{threads, largest}, [=](Job& own) {
                                      Builder& b = own.b;
                                      Value wastes = b.eq(b.cdiv(shorter(own), b.i64(32)), b.i64(3));
                                      return b.both(is_thick(own, found, 1), b.negate(wastes));
                                  }});
        candidates.push_back({Tiles{threads, 32}, [=](Job& own) { return is_thick(own, found, 1); }});
    }
    for (const uint32_t side : {16, 32, 64}) candidates.push_back({Tiles{threads, side}});
}

std::string_view Tiles::refusal(Job& job) const {
    const Transposed transposed = find_tiled(job);
    if (transposed.loads.empty()) return "it has no strided loads that a tile could turn round";
    if (!is_power_of_two(side, 8, 128) || side * side < threads || side > 32 * threads)
        return "`side` must be a power of two from 8 to 128, and give each thread some points";
    if (spans < 1 || spans > 4) return "`spans` must be from 1 to 4";
    if (skew != 0 && !is_power_of_two(skew, std::max(threads / side, 2U), side))
        return "`skew` must be a power of two, from `threads` / `side` up to `side`";
    if (bytes_of(transposed, side, skew) + 16 * transposed.loads.size() > job.target.max_shared_bytes)
        return "the tiles do not fit in shared memory";
    return job.refusal(threads);
}

Value Tiles::fits(Job& job) const { return always(job); }

Launch Tiles::launch(Job& job) const {
    Builder& b = job.b;
    const Transposed found = find_tiled(job);
    const auto sides = sides_of(job, found, spans);
    Launch launch{.threads = threads, .groups = Values(3, b.i64(1))};
    TileCode code{side, skew, {Run(job, sides[0], launch), Run(job, sides[1], launch)}, {}, found.loads};
    for (size_t axis = 0; axis < job.task.axes.size(); ++axis) {
        const auto has_it = [&](const std::vector<size_t>& axes) { return std::ranges::count(axes, axis) != 0; };
        const auto dimension = std::ranges::find_if(sides, has_it) - sides.begin();
        launch.groups[dimension] = b.mul(launch.groups[dimension], job.extent(axis));
        if (dimension == 2) code.others.push_back(axis);
    }
    if (skew != 0)
        launch.groups[0] = b.add(launch.groups[0], b.mul(b.min(launch.groups[0], b.i64(1)), b.i64(skew - 1)));
    for (const size_t dimension : {0, 1}) launch.groups[dimension] = b.cdiv(launch.groups[dimension], b.i64(side));
    launch.emit = code;
    return launch;
}

} // namespace krn::schedule
