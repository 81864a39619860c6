package msgr

import (
	"fmt"
	"math"
	"strconv"
)

func enumName[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return "unknown" + strconv.Itoa(int(value))
}

// parseEnum returns the value whose String is name.
func parseEnum[T interface {
	~uint8
	fmt.Stringer
}](name string) (T, bool) {
	for value := range math.MaxUint8 + 1 {
		if T(value).String() == name {
			return T(value), true
		}
	}
	return 0, false
}
