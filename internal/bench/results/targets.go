package results

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// A Group is the targets of one table.
type Group struct {
	Name, Title string
	// targets returns those for one stack, named from below GROUP/STACK.
	targets func(stack Contender) []Target
}

// Groups lists the groups in the order of a report.
var Groups = []Group{
	{"default", "The default dispatcher and plain slices", defaultPathTargets},
	{"tuned", "Fast and pool buffers", tunedPathTargets},
	{"services", "The same gRPC stubs, against grpc-go", serviceTargets},
	{"garbage", "Beside 20 goroutines that allocate hard", garbageTargets},
	{"limits", "Idle, quiet and on one core", limitTargets},
	{"features", "The cost of features", featureTargets},
	{"scale", "Many conns and huge messages", scaleTargets},
}

// Has reports whether t is one of the group's targets.
func (g Group) Has(t Target) bool { return strings.HasPrefix(t.Name, g.Name+"/") }

// Targets returns all of the project's targets.
func Targets() []Target {
	var all []Target
	for _, group := range Groups {
		for _, stack := range Stacks {
			for _, t := range group.targets(stack) {
				t.Name = path.Join(group.Name, string(stack), t.Name)
				if t.Family != "" {
					t.Family = path.Dir(t.Name)
				}
				all = append(all, t)
			}
		}
	}
	return all
}

// SelectTargets returns the targets that any of the patterns names. A pattern is
// "all", or the first parts of a name, where * stands for any part.
func SelectTargets(patterns []string) ([]Target, error) {
	all := Targets()
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(t Target) bool { return t.Matches(pattern) }) {
			return nil, fmt.Errorf(`%q names no target; "msgrbench targets" lists them`, pattern)
		}
	}
	return slices.DeleteFunc(all, func(t Target) bool { return !slices.ContainsFunc(patterns, t.Matches) }), nil
}

// Matches reports whether a pattern of [SelectTargets] names t.
func (t Target) Matches(pattern string) bool {
	pattern = strings.ToLower(strings.Trim(pattern, " /"))
	for name := t.Name; name != "."; name = path.Dir(name) {
		if matched, _ := path.Match(pattern, name); matched {
			return true
		}
	}
	return pattern == "all"
}

// cellNames spells the standard cells as --cells does.
var cellNames = map[Cell]string{Ping: "64x1", Small: "64x64", Page1: "4kx1", Page: "4kx32", Medium: "64kx16", Large: "4mx4"}

func against(name string, ours, rival Key, metric Metric, limit float64) Target {
	return Target{Name: name, Ours: ours, Rival: rival, Metric: metric, Limit: limit}
}

// inCell holds a standard cell's main figure against a rival's.
func inCell(ours Key, rival Contender, limit float64) Target {
	return against(cellNames[ours.Cell], ours, rival.At(ours.Cell), ours.Headline(), limit)
}

// inEachCell returns a family with one target for each standard cell.
func inEachCell(family string, target func(Cell) Target) []Target {
	var targets []Target
	for _, cell := range Standard {
		t := target(cell)
		t.Name, t.Family = path.Join(family, cellNames[cell]), family
		targets = append(targets, t)
	}
	return targets
}

func defaultPathTargets(stack Contender) []Target {
	limit := func(onTCP, onRDMA float64) float64 { return map[Contender]float64{TCP: onTCP, RDMA: onRDMA}[stack] }
	return []Target{
		inCell(stack.At(Ping).Default(), NetConn, limit(0.65, 0.12)),
		inCell(stack.At(Small).Default(), NetConn, limit(1, 2)),
		inCell(stack.At(Page).Default(), NetConn, limit(1, 2)),
		inCell(stack.At(Medium).Default(), NetConn, limit(1.2, 2.5)),
		inCell(stack.At(Large).Default(), NetConn, limit(0.9, 1.5)),
		against("call", stack.At(Small).Call().Default(), NetConn.At(Small), MessageRate, limit(0.5, 0.8)),
	}
}

func tunedPathTargets(stack Contender) []Target {
	if stack == TCP {
		return []Target{inCell(TCP.At(Ping), Sockperf, 1.15), inCell(TCP.At(Small), NetConn, 1.3), inCell(TCP.At(Page), NetConn, 1.2)}
	}
	return []Target{
		inCell(RDMA.At(Ping), UCX, 2), inCell(RDMA.At(Small), UCX, 0.75), inCell(RDMA.At(Page), UCX, 0.9), inCell(RDMA.At(Medium), UCX, 0.9),
	}
}

func serviceTargets(stack Contender) []Target {
	if stack != TCP {
		return nil
	}
	target := func(name string, cell Cell, metric Metric, limit float64) Target {
		return against(name, TCP.At(cell), GRPC.At(cell), metric, limit)
	}
	return []Target{
		target("unary/1", UnaryOne, MessageRate, 4),
		target("unary/64", UnaryMany, MessageRate, 7),
		target("blocking/64", BlockingFew, MessageRate, 1.5),
		target("blocking/512", BlockingMany, MessageRate, 6),
		target("read", ReadLarge, ByteRate, 2),
		target("stream", StreamSmall, MessageRate, 4),
		target("replicated/4k", ReplicatedPage, CPU, 0.3),
		target("replicated/1m", ReplicatedLarge, CPU, 0.6),
	}
}

func garbageTargets(stack Contender) []Target {
	rival := NetConn.At(Ping).With(OptionGarbage)
	return []Target{against("64x1", stack.At(Ping).With(OptionGarbage).Default(), rival, P99, 1.5)}
}

// idleTarget bounds one cost of idle conns.
func idleTarget(name string, key Key, figure string, of func(bench.IdleCost) float64, limit float64, format func(float64) string) Target {
	gauge := Gauge{Name: figure, Format: format, LowerIsBetter: true, Of: func(r bench.Result) float64 {
		if r.Idle == nil {
			return math.NaN()
		}
		return of(*r.Idle)
	}}
	return Target{Name: "idle/" + name, Ours: key.With(bench.OptionIdle), Gauge: gauge, Limit: limit}
}

func limitTargets(stack Contender) []Target {
	var targets []Target
	if stack == TCP {
		crowd := TCP.At(IdleCrowd)
		targets = []Target{
			idleTarget("memory", crowd, "memory for each conn", func(c bench.IdleCost) float64 { return c.BytesPerConn }, 8<<10, bytesize.About),
			// The runtime's own goroutines come and go, so none means under one in 200 conns.
			idleTarget("goroutines", crowd, "goroutines for each conn", func(c bench.IdleCost) float64 { return c.GoroutinesPerConn }, 0.005, Number),
			idleTarget("crowd", crowd, "CPU of the busier process",
				func(c bench.IdleCost) float64 { return max(c.ServerCPUPercent, c.ClientCPUPercent) }, 1, Percent),
		}
	}
	targets = append(targets,
		idleTarget("few", stack.At(IdleFew), "CPU of the server", func(c bench.IdleCost) float64 { return c.ServerCPUPercent }, 1, Percent),
		against("quiet/default", stack.At(Quiet).Default(), NetConn.At(Quiet), CPU, 1.5),
		against("quiet/tuned", stack.At(Quiet), NetConn.At(Quiet), CPU, 1.5))
	for _, limit := range []bench.Option{bench.OptionOneCore, bench.OptionOneProc} {
		targets = append(targets, inEachCell(string(limit), func(c Cell) Target {
			return against("", stack.At(c).With(limit), NetConn.At(c).With(limit), MessageRate, 0.8)
		})...)
	}
	return targets
}

func featureTargets(stack Contender) []Target {
	cost := func(feature bench.Option, limit float64) []Target {
		return inEachCell(string(feature), func(c Cell) Target {
			return against("", stack.At(c).With(feature), stack.At(c), MessageRate, limit)
		})
	}
	own := against("secure", TCP.At(Large).With(bench.OptionSecure), TLS.At(Large), ByteRate, 1)
	if stack == RDMA {
		own = against("wr-log", RDMA.At(Small).With(bench.OptionWRLog), RDMA.At(Small), MessageRate, 0.9)
	}
	return slices.Concat(cost(bench.OptionLossless, 0.9), cost(bench.OptionMultipath, 0.85), []Target{own})
}

func scaleTargets(stack Contender) []Target {
	fairness := Gauge{Name: "slowest conn over the mean", Of: func(r bench.Result) float64 { return r.SlowestConn }, Format: Ratio}
	return []Target{
		against("busy", stack.At(Busy), NetConn.At(Busy), MessageRate, 1),
		{Name: "fairness", Ours: stack.At(Busy), Gauge: fairness, Limit: 0.5},
		against("huge", stack.At(Huge), stack.At(Large), ByteRate, 0.5),
	}
}
