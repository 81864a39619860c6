package sorter

import "strings"

// MaxOpening is the most that is looked at.
const MaxOpening = 64

// A match says how much of an opening a socket's first bytes are.
type match uint8

const (
	none match = iota
	part
	whole
)

// matchOwn knows the openings of every stack, whichever this messenger has. A peer on the
// wrong one is then told so by the messenger, and not hung up on by a web server.
func matchOwn(first string) match {
	return max(matchText(first, "ceph v2\n"), matchText(first, "ceph v027"), matchText(first, "\x89MPATH\r\n"), matchRecord(first))
}

func matchText(first, opening string) match {
	switch {
	case strings.HasPrefix(first, opening):
		return whole
	case strings.HasPrefix(opening, first):
		return part
	default:
		return none
	}
}

// matchRecord knows the start of an RDMA set-up: four hexadecimal digits, a colon and two zeros.
func matchRecord(first string) match {
	digits := min(len(first), 4)
	if strings.Trim(first[:digits], "0123456789abcdef") != "" {
		return none
	}
	return matchText(first[digits:], ":00")
}
