// Package doctor examines a host's fitness for RDMA, and says what is wrong and
// how to mend it. It is what "msgrctl doctor" runs.
//
// [Examine] sends from each port to itself. That tries the device, its driver and
// this process's permissions and limits, but no cable or switch. For those, one
// host calls [Listen] and another [Dial].
package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/affinity"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// A Report is what [Examine] found. It is meant for encoding/json too.
type Report struct {
	// Memlock is how many bytes this process may pin, or nil for no limit.
	Memlock   *uint64    `json:"memlock_bytes"`
	Devices   []Device   `json:"devices"`
	Transfers []Transfer `json:"transfers"`
	Findings  []Finding  `json:"findings"`
}

// A Device is a card, or a software device.
type Device struct {
	Name string `json:"name"`
	// Error says why the device could not be examined.
	Error string `json:"error,omitempty"`
	// Driver is the kernel's, and Model the vendor's and part's ids, as in "02c9:101d".
	Driver         string `json:"driver,omitempty"`
	Model          string `json:"model,omitempty"`
	Firmware       string `json:"firmware,omitempty"`
	SharedReceives bool   `json:"shared_receives"`
	Reads          bool   `json:"reads"`
	Timestamps     bool   `json:"timestamps"`
	MemoryWindows  bool   `json:"memory_windows"` // are used with the default settings
	Ports          []Port `json:"ports"`
	// VectorCount counts the completion vectors, and Vectors lists those whose
	// interrupts were found.
	VectorCount int      `json:"vector_count"`
	Vectors     []Vector `json:"vectors,omitempty"`
	// LocalCPUs are the processors nearest to the device, as in "0-7,16".
	LocalCPUs string `json:"local_cpus,omitempty"`
}

// A Vector is a completion vector, and the processors that it interrupts.
type Vector struct {
	Index int    `json:"index"`
	IRQ   int    `json:"irq"`
	CPUs  string `json:"cpus"`
}

// A Port is one of a device's ports.
type Port struct {
	Number uint8  `json:"number"`
	Fabric string `json:"fabric"` // "InfiniBand", "RoCE", "iWARP" or "unreliable"
	State  string `json:"state"`  // "down", "initializing" or "active"
	LID    uint16 `json:"lid,omitempty"`
	MTU    int    `json:"mtu"`
	MaxMTU int    `json:"max_mtu"`
	GIDs   []GID  `json:"gids"`
	// Addrs are the port's IP addresses in this network namespace, with the lengths
	// of their subnets. Link-local ones are left out.
	Addrs []netip.Prefix `json:"addrs,omitempty"`
}

// A GID is one of a port's addresses.
type GID struct {
	Index       int        `json:"index"`
	Addr        netip.Addr `json:"addr"`
	RoCEVersion int        `json:"roce_version,omitempty"`
	// Interface is empty if the GID belongs to none in this network namespace.
	Interface string `json:"interface,omitempty"`
}

// A Transfer is an attempt to exchange messages with oneself.
type Transfer struct {
	Provider rdma.Provider `json:"provider"`
	Setup    rdma.Setup    `json:"setup"`
	Device   string        `json:"device,omitempty"`
	Port     uint8         `json:"port,omitempty"`
	Addr     netip.Addr    `json:"addr"`
	// Error is empty if every byte came back.
	Error string `json:"error,omitempty"`
}

// Severity is how much a Finding matters.
type Severity string

const (
	// Problem means that RDMA does not work.
	Problem Severity = "problem"
	// Advice means that it works, but not everywhere or not at its best.
	Advice Severity = "advice"
)

// A Finding is something wrong, and its cure.
type Finding struct {
	Severity Severity `json:"severity"`
	What     string   `json:"what"`
	Cure     string   `json:"cure"`
}

func (f Finding) isProblem() bool { return f.Severity == Problem }

// Healthy reports whether nothing found is a [Problem].
func (r Report) Healthy() bool { return !slices.ContainsFunc(r.Findings, Finding.isProblem) }

// Examine looks at the named device, or with an empty name at all of them and at
// shared memory. A transfer is given ten seconds, or less if ctx ends.
func Examine(ctx context.Context, device string) Report { return examine(ctx, device, transferTimeout) }

func examine(ctx context.Context, device string, patience time.Duration) Report {
	r := Report{Devices: []Device{}, Transfers: []Transfer{}}
	if limit, limited := ibverbs.MemlockLimit(); limited {
		r.Memlock = &limit
	}
	survey, surveyErr := ibverbs.Survey()
	own := hostLinks()
	for _, info := range survey {
		if device == "" || device == info.Name {
			r.Devices = append(r.Devices, describe(info, own))
		}
	}

	for _, d := range r.Devices {
		for _, p := range d.Ports {
			r.Transfers = append(r.Transfers, transfersOn(d, p)...)
		}
	}
	if device == "" {
		r.Transfers = append(r.Transfers, Transfer{Provider: rdma.SHM, Setup: rdma.SetupTCP, Addr: loopback})
	}
	for i, t := range r.Transfers {
		if err := t.try(ctx, patience); err != nil {
			r.Transfers[i].Error = err.Error()
		}
	}

	r.Findings = diagnose(r, device, surveyErr)
	return r
}

// softwareDrivers are the drivers of devices that have no hardware beneath them.
var softwareDrivers = map[ibverbs.Fabric]string{ibverbs.RoCE: "rdma_rxe", ibverbs.IWARP: "siw"}

func describe(info ibverbs.DeviceInfo, own links) Device {
	if info.Err != nil {
		return Device{Name: info.Name, Error: info.Err.Error(), Ports: []Port{}}
	}
	vectors := affinity.Read(info.Name, info.Limits.Vectors)
	d := Device{
		Name: info.Name, Driver: info.Driver, Firmware: info.Firmware, MemoryWindows: info.Limits.Windows && !info.Limits.DoubtfulWindows,
		SharedReceives: info.Limits.MaxSRQDepth > 0, Reads: info.Limits.MaxReads > 0, Timestamps: info.ClockKHz > 0,
		VectorCount: vectors.Count, LocalCPUs: vectors.Local.String(),
	}
	for _, v := range vectors.Vectors {
		d.Vectors = append(d.Vectors, Vector{v.Index, v.IRQ, v.CPUs.String()})
	}
	for _, p := range info.Ports {
		d.Ports = append(d.Ports, own.describe(p))
	}
	if d.Driver == "" && len(info.Ports) > 0 {
		d.Driver = softwareDrivers[info.Ports[0].Fabric]
	} else {
		d.Model = fmt.Sprintf("%04x:%04x", info.Vendor, info.Part)
	}
	return d
}
