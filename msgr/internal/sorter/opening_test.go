package sorter

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzMoreBytesNeverChangeACertainMatch(f *testing.F) {
	for _, first := range []string{"ceph v2\n\x10", "ceph v027", "\x89MPATH\r\n", "0000:00000011:", "beef:ff", "PRI * HTTP/2.0", "POST", "c"} {
		f.Add(first)
	}
	s := New(Config{})
	for _, opening := range []string{"", "P", "PRI * HTTP/2.0", "ceph"} {
		s.Listen(opening)
	}
	f.Fuzz(func(t *testing.T, first string) {
		last, _ := s.match(first)
		for n := range len(first) {
			if to, isCertain := s.match(first[:n]); isCertain {
				assert.Same(t, last, to, "after %d bytes", n)
			}
		}
	})
}
