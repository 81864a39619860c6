package insight

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// MaxRows bounds a table's rows for types that have no name, and again those for methods.
	MaxRows = 128
	// Codes is the number of error codes.
	Codes = 17
)

// A Table has the times and errors of each message type and method. What has no row of its own
// shares one. Any goroutine may use it.
type Table struct {
	types   rows[uint16]
	methods rows[string]
	other   Row
}

// A Row has a cell for each loop, so that their conns do not contend.
type Row []Cell

// A Cell is one loop's part of a row.
type Cell struct {
	Queued, Took Recorder
	Errors       [Codes]atomic.Uint64
}

// NewTable returns a table in which the named types have their rows already.
func NewTable(loops int, named []uint16) *Table {
	t := &Table{other: make(Row, loops)}
	types := map[uint16]Row{}
	for _, messageType := range named {
		types[messageType] = make(Row, loops)
	}
	t.types.limit, t.methods.limit = len(types)+MaxRows, MaxRows
	t.types.byKey.Store(&types)
	t.methods.byKey.Store(&map[string]Row{})
	return t
}

// Row returns the row of a method, or of the type if that is nil. Only what is known to be real
// gets a new one, so that a peer's stray messages do not crowd out those that matter.
func (t *Table) Row(messageType uint16, method []byte, isReal bool) Row {
	if method == nil {
		return t.types.find(messageType, isReal, t.other)
	}
	if row, found := (*t.methods.byKey.Load())[string(method)]; found { // With no copy of the name.
		return row
	}
	return t.methods.find(string(method), isReal, t.other)
}

// rows are found with no lock, since adding one copies the map.
type rows[K comparable] struct {
	limit int
	mu    sync.Mutex
	byKey atomic.Pointer[map[K]Row]
}

func (r *rows[K]) find(key K, add bool, other Row) Row {
	for {
		byKey := *r.byKey.Load()
		if row, found := byKey[key]; found {
			return row
		}
		if !add || len(byKey) >= r.limit {
			return other
		}
		r.add(key, len(other))
	}
}

func (r *rows[K]) add(key K, loops int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if byKey := maps.Clone(*r.byKey.Load()); byKey[key] == nil && len(byKey) < r.limit {
		byKey[key] = make(Row, loops)
		r.byKey.Store(&byKey)
	}
}

// A Sum is a row, added up. It is a method's, or the shared one, or else its type's.
type Sum struct {
	Type         uint16
	Method       string
	Other        bool
	Queued, Took Histogram
	Errors       [Codes]uint64
}

// Sums returns the rows that have counted something: the types' in order, the methods', and the shared one.
func (t *Table) Sums() (sums []Sum) {
	add := func(row Row, sum Sum) {
		empty := sum
		for i := range row {
			row[i].addTo(&sum)
		}
		if sum != empty {
			sums = append(sums, sum)
		}
	}
	types, methods := *t.types.byKey.Load(), *t.methods.byKey.Load()
	for _, messageType := range slices.Sorted(maps.Keys(types)) {
		add(types[messageType], Sum{Type: messageType})
	}
	for _, method := range slices.Sorted(maps.Keys(methods)) {
		add(methods[method], Sum{Type: FirstRPC, Method: method})
	}
	add(t.other, Sum{Other: true})
	return sums
}

func (c *Cell) addTo(sum *Sum) {
	c.Queued.addTo(&sum.Queued)
	c.Took.addTo(&sum.Took)
	for code := range c.Errors {
		sum.Errors[code] += c.Errors[code].Load()
	}
}
