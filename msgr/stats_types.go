package msgr

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
)

// MaxMeasuredTypes bounds the types that have stats of their own, among those served and again
// among those called. They are the first to be seen. All later ones share one entry, and so
// do those that nothing handles.
const MaxMeasuredTypes = 128

// TypeStats is what [ServedStats] and [CalledStats] have in common.
type TypeStats struct {
	Type MessageType `json:"type"`
	// Other marks the entry for all types that have none of their own. Its Type is zero.
	Other bool `json:"other,omitempty"`
	// Errors counts the failures, by code.
	Errors map[Code]uint64 `json:"errors,omitempty"`
}

// Label returns the type's number, or "other".
func (s TypeStats) Label() string {
	if s.Other {
		return "other"
	}
	return strconv.Itoa(int(s.Type))
}

// ServedStats describes the messages of one type that have come for a dispatcher, calls or
// not. A call that is shed or refused is among the errors, but in neither histogram.
type ServedStats struct {
	TypeStats
	// Queued is the time from the loop's turn that read a message until its handler began, and
	// Handler from then until that returned.
	Queued  Histogram `json:"queued"`
	Handler Histogram `json:"handler"`
}

// CalledStats describes the calls and streams of one type that we have made, and that have ended.
type CalledStats struct {
	TypeStats
	// Latency is the whole time of each, whether or not it failed.
	Latency Histogram `json:"latency"`
}

// MarshalText returns the same as String.
func (c Code) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText undoes MarshalText.
func (c *Code) UnmarshalText(text []byte) error {
	code, known := parseEnum[Code](string(text))
	if !known {
		return fmt.Errorf("msgr: %q is not a code", text)
	}
	*c = code
	return nil
}

// typeTables are a messenger's measurements.
type typeTables struct {
	served, called typeTable
	// meters counts those that have been given to loops.
	meters int
}

func (t *typeTables) stats() (served []ServedStats, called []CalledStats) {
	for _, sum := range t.served.sums() {
		served = append(served, ServedStats{TypeStats: sum.TypeStats, Queued: sum.queued, Handler: sum.took})
	}
	for _, sum := range t.called.sums() {
		called = append(called, CalledStats{TypeStats: sum.TypeStats, Latency: sum.took})
	}
	return served, called
}

// A typeTable has a row for each type. Finding one takes no lock, since adding one copies the map.
type typeTable struct {
	mu    sync.Mutex
	rows  atomic.Pointer[map[MessageType]typeRow]
	other typeRow
}

// A typeRow has a cell for each loop, so that their conns do not contend.
type typeRow []typeCell

type typeCell struct {
	queued, took liveHistogram
	errors       [CodeUnauthenticated + 1]atomic.Uint64
}

func (c *typeCell) countError(code Code) {
	if int(code) >= len(c.errors) {
		code = CodeUnknown
	}
	c.errors[code].Add(1)
}

func (t *typeTable) init(loops int) {
	t.rows.Store(&map[MessageType]typeRow{})
	t.other = make(typeRow, loops)
}

// row returns a type's row. A type that is not handled is given none, so that a peer's
// stray messages cannot crowd out the types that matter.
func (t *typeTable) row(messageType MessageType, handled bool) typeRow {
	rows := *t.rows.Load()
	if row, found := rows[messageType]; found {
		return row
	}
	if !handled || len(rows) >= MaxMeasuredTypes {
		return t.other
	}
	t.add(messageType)
	return t.row(messageType, handled)
}

func (t *typeTable) add(messageType MessageType) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rows := maps.Clone(*t.rows.Load())
	if rows[messageType] == nil && len(rows) < MaxMeasuredTypes {
		rows[messageType] = make(typeRow, len(t.other))
		t.rows.Store(&rows)
	}
}

// A typeSum is a row, added up.
type typeSum struct {
	TypeStats
	queued, took Histogram
}

func (t *typeTable) sums() (sums []typeSum) {
	rows := *t.rows.Load()
	for _, messageType := range slices.Sorted(maps.Keys(rows)) {
		sums = append(sums, rows[messageType].sum(TypeStats{Type: messageType}))
	}
	if other := t.other.sum(TypeStats{Other: true}); other.took.Count() > 0 || len(other.Errors) > 0 {
		sums = append(sums, other)
	}
	return sums
}

func (r typeRow) sum(of TypeStats) typeSum {
	sum := typeSum{TypeStats: of}
	sum.Errors = map[Code]uint64{}
	for i := range r {
		cell := &r[i]
		cell.queued.addTo(&sum.queued)
		cell.took.addTo(&sum.took)
		for code := range cell.errors {
			if n := cell.errors[code].Load(); n > 0 {
				sum.Errors[Code(code)] += n
			}
		}
	}
	return sum
}
