package wire

import "fmt"

// MethodNone verifies nothing.
const MethodNone AuthMethod = 1

var authMethodNames = map[AuthMethod]string{MethodNone: "none", 2: "cephx", 0x33534c54: "mtls"}

func (m AuthMethod) String() string {
	if name, known := authMethodNames[m]; known {
		return name
	}
	return fmt.Sprintf("method-%d", uint32(m))
}

// IsAuth reports whether the tag is that of a frame of authentication.
func (t Tag) IsAuth() bool { return t >= TagAuthRequest && t <= TagAuthSignature }
