package results

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
)

// Loads are the cells of the suite "loads".
var Loads = []Cell{
	closedLoop(1, 1, 64, bench.Load{Name: "lone", Reply: 8}),
	closedLoop(1, 8, 64, bench.Load{Name: "callers-8", Reply: 8}),
	closedLoop(1, 64, 64, bench.Load{Name: "callers-64", Reply: 8}),
	closedLoop(200, 1, 200, bench.Load{Name: "conns-200", Reply: 40}),
	openLoop(8, 2000, 200, bench.Load{Name: "open-2k", Reply: 4 * bench.KiB}),
	openLoop(8, 10_000, 200, bench.Load{Name: "open-10k", Reply: 4 * bench.KiB}),
	closedLoop(4, 8, 4*bench.KiB, bench.Load{Name: "disk", Reply: 8, Block: 150, BlockEvery: 1}),
	closedLoop(4, 4, 100, bench.Load{Name: "cache-misses", Reply: 4 * bench.KiB, Block: 2000, BlockEvery: 50}),
	closedLoop(4, 4, 100, bench.Load{Name: "read-128k", Reply: 128 * bench.KiB, FromFile: true}),
	closedLoop(4, 2, bench.MiB, bench.Load{Name: "write-1m", Reply: 8}),
}

func closedLoop(conns, callersOnEach int, request bench.Size, load bench.Load) Cell {
	return Cell{Size: request, Window: callersOnEach, Conns: conns, Load: load}
}

// openLoop has enough callers that a request seldom waits for one.
func openLoop(conns, rate int, request bench.Size, load bench.Load) Cell {
	return Cell{Size: request, Window: max(256/conns, 16), Conns: conns, Rate: rate, Load: load}
}

const (
	drawnCount = 8
	// drawnName has a load's seed and its number, which are all that it takes to draw it again.
	drawnName = "drawn-%d-%d"
)

// DrawLoads returns loads that nobody has tuned for. A seed always gives the same ones,
// and saved results are compared by that.
func DrawLoads(seed uint64) []Cell {
	cells := make([]Cell, drawnCount)
	for i := range cells {
		cells[i] = drawLoad(seed, i+1)
	}
	return cells
}

func drawLoad(seed uint64, number int) Cell {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	// Each doubling from low to high is as likely as any other.
	between := func(low, high float64) int { return int(low * math.Pow(high/low, random.Float64())) }
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	briefWork := func() bench.Micros { return bench.Micros(5 * random.IntN(3)) }

	request := bench.Size(between(16, 512))
	load := bench.Load{Name: fmt.Sprintf(drawnName, seed, number), Reply: bench.Size(between(16, 64<<10)), Compute: briefWork()}
	if isWrite := oneIn(2); isWrite {
		request, load.Reply = load.Reply, request
	} else {
		load.FromFile = oneIn(4)
	}
	if oneIn(3) {
		load.Block, load.BlockEvery = bench.Micros(between(50, 1000)), uint16(between(1, 40))
	}
	conns := between(1, 100)
	if number%3 == 1 {
		return openLoop(conns, 100*between(5, 100), request, load)
	}
	load.Think = briefWork()
	return closedLoop(conns, between(1, 6), request, load)
}

// FindLoad returns one of [Loads], or a drawn one, by its name.
func FindLoad(name string) (Cell, error) {
	wanted, cells := strings.ToLower(strings.TrimSpace(name)), Loads
	var seed uint64
	if _, err := fmt.Sscanf(wanted, drawnName, &seed, new(int)); err == nil {
		cells = DrawLoads(seed)
	}
	if i := slices.IndexFunc(cells, func(c Cell) bool { return c.Load.Name == wanted }); i >= 0 {
		return cells[i], nil
	}
	var names []string
	for _, cell := range Loads {
		names = append(names, cell.Load.Name)
	}
	return Cell{}, fmt.Errorf("%q is not a load: one of %s, or drawn-SEED-N with N from 1 to %d", name, strings.Join(names, ", "), drawnCount)
}

// IsLoad reports whether c is a daemon's calls.
func (c Cell) IsLoad() bool { return c.Load != bench.Load{} }

// IsDrawn reports whether c is a load that came from a seed.
func (c Cell) IsDrawn() bool { return strings.HasPrefix(c.Load.Name, "drawn-") }
