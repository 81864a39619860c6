// Package counters lists the counters of a messenger and its stack by name, for
// exporters. Packages admin and prom are built on it. A program that wants one
// particular number does better with the typed [msgr.Messenger.Stats].
package counters

import (
	"slices"
	"strconv"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

// A Kind says how a counter behaves.
type Kind uint8

const (
	// KindTotal only rises.
	KindTotal Kind = iota
	// KindLevel rises and falls.
	KindLevel
	// KindNanoseconds is a level that is a duration.
	KindNanoseconds
)

// A Counter is one number.
type Counter struct {
	// Name is in lower case with underscores, and ends with its unit if that
	// is bytes.
	Name  string
	Help  string
	Kind  Kind
	Value uint64
}

// Total returns a counter that only rises.
func Total(name string, value uint64, help string) Counter {
	return Counter{Name: name, Help: help, Kind: KindTotal, Value: value}
}

// Level returns a counter that rises and falls.
func Level(name string, value int, help string) Counter {
	return Counter{Name: name, Help: help, Kind: KindLevel, Value: uint64(max(value, 0))}
}

// Duration returns a counter that is a length of time.
func Duration(name string, value time.Duration, help string) Counter {
	return Counter{Name: name, Help: help, Kind: KindNanoseconds, Value: uint64(max(value, 0))}
}

// A Group is the counters of one thing, such as a loop.
type Group struct {
	// Name says what kind of thing it is. Groups of one name have the same
	// counters and label names, and differ in their labels' values.
	Name     string
	Labels   []Label
	Counters []Counter
}

// A Label tells a group from others of its name.
type Label struct{ Name, Value string }

// A Source is a [msgr.Network] that has counters of its own.
type Source interface {
	// Counters is called off the loops, and may wait for them.
	Counters() []Group
}

// Read returns the groups "messenger", "pool" and one "loop" for each loop, and
// then those of each [Source] in the messenger's network. These get a first
// label, "network", that numbers the sources which have groups of that name.
// Call it off the loops.
func Read(m *msgr.Messenger) []Group {
	stats := m.Stats()
	groups := []Group{messengerGroup(stats), poolGroup(stats.Pool)}
	for i, loop := range stats.Loops {
		groups = append(groups, loopGroup(i, loop))
	}
	earlier := map[string]int{}
	for _, source := range sources(m.Network()) {
		names := map[string]bool{}
		for _, group := range source.Counters() {
			group.Labels = slices.Concat([]Label{{"network", strconv.Itoa(earlier[group.Name])}}, group.Labels)
			groups, names[group.Name] = append(groups, group), true
		}
		for name := range names {
			earlier[name]++
		}
	}
	return groups
}

func sources(network msgr.Network) (found []Source) {
	if source, ok := network.(Source); ok {
		found = append(found, source)
	}
	if outer, ok := network.(interface{ Unwrap() []msgr.Network }); ok {
		for _, inner := range outer.Unwrap() {
			found = append(found, sources(inner)...)
		}
	}
	return found
}
