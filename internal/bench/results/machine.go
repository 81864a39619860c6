package results

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// A Machine describes a host, and the build that ran on it. It leaves out the
// host's name and addresses, since reports get published.
type Machine struct {
	CPU         string `json:"cpu"`
	Cores       int    `json:"cores"`
	Virtual     bool   `json:"virtual"`
	MemoryBytes uint64 `json:"memory_bytes"`
	Kernel      string `json:"kernel"`
	Arch        string `json:"arch"`
	Go          string `json:"go"`
	Revision    string `json:"revision,omitempty"`
	// Devices names the RDMA devices, software ones included.
	Devices []string `json:"rdma_devices,omitempty"`
}

var (
	cpuModel   = regexp.MustCompile(`(?m)^model name\s*:\s*(.+)$`)
	hypervisor = regexp.MustCompile(`(?m)^flags\s*:.*\bhypervisor\b`)
)

// ThisMachine describes this host. What it cannot find out, it leaves empty.
func ThisMachine() Machine {
	m := Machine{Cores: runtime.NumCPU(), Arch: runtime.GOARCH, Go: runtime.Version()}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	if model := cpuModel.FindSubmatch(cpuinfo); model != nil {
		m.CPU = string(model[1])
	}
	m.Virtual = hypervisor.Match(cpuinfo)

	meminfo, _ := os.ReadFile("/proc/meminfo")
	var kibibytes uint64
	_, _ = fmt.Sscanf(string(meminfo), "MemTotal: %d kB", &kibibytes)
	m.MemoryBytes = kibibytes << 10
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	m.Kernel = strings.TrimSpace(string(kernel))
	devices, _ := os.ReadDir("/sys/class/infiniband")
	for _, device := range devices {
		m.Devices = append(m.Devices, device.Name())
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				m.Revision = fmt.Sprintf("%.12s", setting.Value)
			}
		}
	}
	return m
}

func (m Machine) String() string {
	if m.Cores == 0 {
		return "not recorded"
	}
	cores, devices := "cores", "no RDMA device"
	if m.Virtual {
		cores = "virtual cores"
	}
	if len(m.Devices) > 0 {
		devices = "RDMA devices " + strings.Join(m.Devices, " and ")
	}
	return fmt.Sprintf("%s (%s), %d %s, %s, %s, Linux %s, %s",
		cmp.Or(m.CPU, "unknown processor"), m.Arch, m.Cores, cores, bytesize.About(m.MemoryBytes), devices, m.Kernel, m.Go)
}
