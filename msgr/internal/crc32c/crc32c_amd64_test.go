package crc32c

import "testing"

// Update picks one method, and a processor that has it has the lesser ones too.
func TestTheLesserMethodsAgreeToo(t *testing.T) {
	for m := range best {
		agreesWithTheStandardLibrary(t, m.update)
	}
}
