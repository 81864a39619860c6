package wire

import "fmt"

var authMethodNames = map[AuthMethod]string{1: "none", 2: "cephx", 0x33534c54: "mtls"}

func (m AuthMethod) String() string {
	if name, known := authMethodNames[m]; known {
		return name
	}
	return fmt.Sprintf("method-%d", uint32(m))
}
