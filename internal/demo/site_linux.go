package demo

import "syscall"

// endWithParent leaves no site running if the demo itself is killed.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
