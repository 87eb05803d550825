"""An all-gather that can be trusted while ranks die."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_Value = TypeVar("_Value")


def gather_all(comm: Intracomm, value: _Value) -> list[_Value]:
    """When a rank dies in it, Open MPI 5.0's can report success with a partly filled buffer."""
    from mpi4py import MPI  # This starts MPI, which must come after the workload's imports.

    try:
        values = comm.allgather(value)
    except MPI.Exception:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise MPI.Exception(MPI.ERR_PROC_FAILED) from error
    comm.Barrier()  # Ends well only if every rank was still alive after its part.
    return values
