package command

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/asyncmsgr/asyncmsgr/internal/bench"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/report"
	"github.com/asyncmsgr/asyncmsgr/internal/bench/results"
	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/internal/cli"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
)

// pathStack returns the stack for --path, and the address to connect to on it.
func (r *running) pathStack(logger zerolog.Logger) (msgr.Stack, string, error) {
	var paths []multipath.Path
	var used []results.Contender
	for _, text := range r.paths {
		path, err := multipath.ParsePath(text)
		if err != nil {
			return nil, "", cli.Usagef("--path: %w", err)
		}
		name, err := pick(cmp.Or(path.Stack, string(r.stack)), stacks)
		if err != nil {
			return nil, "", cli.Usagef("--path: %w", err)
		}
		path.Stack = string(name)
		if paths = append(paths, path); !slices.Contains(used, name) {
			used = append(used, name)
		}
	}
	stack := r.newMultipath(used, logger)
	stack.Policy, stack.Paths = r.policy, map[string][]multipath.Path{paths[0].Addr: paths}
	return stack, paths[0].Addr, nil
}

// carriers are the paths of a run, each added up over its conns.
type carriers []multipath.PathStats

func carriersOf(network msgr.Network) carriers {
	n, ok := multipath.Find(network)
	if !ok {
		return nil
	}
	var all carriers
	for _, socket := range n.Stats() {
		for _, path := range socket.Paths {
			if i := slices.IndexFunc(all, func(p multipath.PathStats) bool { return p.Path == path.Path }); i >= 0 {
				all[i].SentBytes += path.SentBytes
				all[i].FailedOver += path.FailedOver
				all[i].Reconnects += path.Reconnects
			} else {
				all = append(all, path)
			}
		}
	}
	return all
}

// describe names what carried a run, such as "rdma+tcp".
func (c carriers) describe(result *bench.Result) {
	var stacks, providers []string
	for _, path := range c {
		stacks, providers = append(stacks, path.Info.Stack), append(providers, path.Info.Provider)
	}
	distinct := func(names []string) string {
		slices.Sort(names)
		return strings.TrimPrefix(strings.Join(slices.Compact(names), "+"), "+")
	}
	result.Stack, result.Provider = cmp.Or(distinct(stacks), result.Stack), cmp.Or(distinct(providers), result.Provider)
	result.AddOption(bench.OptionMultipath)
}

func (c carriers) table() report.Table {
	t := report.Table{Words: 2, Header: []string{"path", "state", "heartbeat", "sent", "failed over", "reconnects"}}
	for _, p := range c {
		t.Rows = append(t.Rows, report.Row{Cells: []string{
			p.Path.String(), string(p.State), results.Micros(p.Latency.Seconds() * 1e6), bytesize.About(p.SentBytes),
			results.Count(float64(p.FailedOver)), results.Count(float64(p.Reconnects)),
		}})
	}
	return t
}
