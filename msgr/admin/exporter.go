package admin

import (
	"context"

	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
)

// This file is what ceph-exporter asks of each socket in its directory.

// Ceph's C++ client first checks that a socket is alive by asking for the version
// of the protocol. It wants the bare digit.
const (
	versionPrefix   = "0"
	protocolVersion = "2"
)

// exporterCommands give way to an application's own of the same names.
func (m subject) exporterCommands() []Command {
	return []Command{
		{Prefix: "counter dump", Help: "show the counters, with labels", Run: m.counterDump},
		{Prefix: "counter schema", Help: "describe the counters, with labels", Run: m.counterSchema},
		{Prefix: "config show", Help: "show the settings that Ceph's tools look for", Run: m.configShow},
	}
}

// A labelled is the counters of one thing, among others of its kind.
type labelled[T any] struct {
	Labels   map[string]string `json:"labels"`
	Counters map[string]T      `json:"counters"`
}

// byLabels lays out the counters, each as show makes it. The exporter pairs the
// entries of a dump and a schema by their order.
func byLabels[T any](groups []counters.Group, show func(counters.Counter) T) map[string][]labelled[T] {
	all := map[string][]labelled[T]{}
	for _, group := range groups {
		labels := map[string]string{}
		for _, label := range group.Labels {
			labels[label.Name] = label.Value
		}
		own := sectionOf(group)
		for section, shown := range sections([]counters.Group{group}, place{}, show) {
			if section == own {
				all[group.Name] = append(all[group.Name], labelled[T]{labels, shown})
			} else { // They have moved to where Ceph has them.
				all[section] = append(all[section], labelled[T]{map[string]string{}, shown})
			}
		}
	}
	return all
}

func (m subject) counterDump(context.Context, Args) (any, error) {
	return byLabels(counters.Read(m.Messenger), valueOf), nil
}

func (m subject) counterSchema(context.Context, Args) (any, error) {
	return byLabels(counters.Read(m.Messenger), schemaOf), nil
}

// configShow has pid_file because the exporter drops a daemon that lacks it.
func (m subject) configShow(context.Context, Args) (any, error) {
	return map[string]string{"name": m.Stats().Name.String(), "log_level": m.LogLevel().String(), "pid_file": ""}, nil
}
