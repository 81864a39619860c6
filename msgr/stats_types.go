package msgr

import (
	"fmt"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/insight"
)

// MaxMeasuredTypes bounds the types with no name that have stats of their own, and again gRPC's
// methods, both among those served and among those called. They are the first to be seen. All
// later ones share one entry, and so do those that nothing handles.
const MaxMeasuredTypes = insight.MaxRows

// TypeStats is what [ServedStats] and [CalledStats] have in common.
type TypeStats struct {
	Type MessageType `json:"type"`
	// TypeName is from Config.TypeNames, or is that of a gRPC method, or is empty.
	TypeName string `json:"type_name,omitempty"`
	// Other marks the entry for all types that have none of their own. Its Type is zero.
	Other bool `json:"other,omitempty"`
	// Errors counts the failures, by code.
	Errors map[Code]uint64 `json:"errors,omitempty"`
}

// Label returns the type's name, or its number, or "other". No two entries have the same.
func (s TypeStats) Label() string {
	if s.Other {
		return otherLabel
	}
	return label(s.Type, s.TypeName)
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

func (m *Messenger) typeStats() (served []ServedStats, called []CalledStats) {
	describe := func(sum *insight.Sum) TypeStats {
		s := TypeStats{Type: MessageType(sum.Type), Other: sum.Other, Errors: map[Code]uint64{}}
		if !s.Other {
			s.TypeName = m.typeName(s.Type, []byte(sum.Method))
		}
		for code, n := range sum.Errors {
			if n > 0 {
				s.Errors[Code(code)] = n
			}
		}
		return s
	}
	for _, sum := range m.served.Sums() {
		served = append(served, ServedStats{describe(&sum), Histogram(sum.Queued), Histogram(sum.Took)})
	}
	for _, sum := range m.called.Sums() {
		called = append(called, CalledStats{describe(&sum), Histogram(sum.Took)})
	}
	return served, called
}
