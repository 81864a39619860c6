package affinity

import (
	"slices"
	"strconv"
	"strings"
)

// A CPUSet is a set of processors. The zero CPUSet is empty.
type CPUSet struct{ spans []span }

type span struct{ first, last int }

// parseCPUs reads the kernel's list format, such as "0-3,8".
func parseCPUs(text string) (set CPUSet, ok bool) {
	for item := range strings.SplitSeq(strings.TrimSpace(text), ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 31)
		last, errLast := strconv.ParseUint(to, 10, 31)
		if errFirst != nil || errLast != nil || last < first {
			return CPUSet{}, false
		}
		set.spans = append(set.spans, span{int(first), int(last)})
	}
	return set, true
}

// IsZero reports whether s is empty.
func (s CPUSet) IsZero() bool { return len(s.spans) == 0 }

// Contains reports whether cpu is in s.
func (s CPUSet) Contains(cpu int) bool {
	return slices.ContainsFunc(s.spans, func(r span) bool { return r.first <= cpu && cpu <= r.last })
}

// String returns s in the kernel's list format.
func (s CPUSet) String() string {
	items := make([]string, len(s.spans))
	for i, r := range s.spans {
		items[i] = strconv.Itoa(r.first)
		if r.last != r.first {
			items[i] += "-" + strconv.Itoa(r.last)
		}
	}
	return strings.Join(items, ",")
}
