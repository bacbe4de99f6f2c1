//! Writing and reading `.npy` files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use itertools::Itertools;
use ndhalo::bytemuck::{bytes_of, cast_slice};
use ndhalo::ndarray::{ArrayD, IxDyn};
use ndhalo::num_complex::Complex;
use ndhalo::{Decomposition, DistributedArray, DistributedVector, HaloBounds, Result};

use crate::common::variant::{ROUTES, SHARED};
use crate::common::{RANK_COUNTS, count, on_rank_counts, on_ranks};
use crate::npy_fixtures::{Folder, npy, split_file, with_header};
use crate::random::{self, each_seed};
use crate::values::{noise_array, part, spread, with_holes};

const NATIVE: char = if cfg!(target_endian = "big") { '>' } else { '<' };

fn check_write(folder: &Folder, whole: &ArrayD<i64>, cells: &Decomposition) -> Result<()> {
    spread(whole, cells)?.write_npy(folder.path("u.npy"))?;
    let expected = with_holes(whole, cells, 0)?;
    let file = fs::read(folder.path("u.npy"))?;
    let (header, data) = split_file(&file);
    let shape = whole.shape().iter().join(",");
    assert_eq!(header, format!("{{'descr':'{NATIVE}i8','fortran_order':False,'shape':({shape})}}"));
    assert!(data == cast_slice::<i64, u8>(expected.as_slice().unwrap()), "{cells:?}");
    folder.assert_holds_only(&["u.npy"])
}

#[derive(Clone, Copy, Debug)]
struct Format {
    version: u8,
    fortran: bool,
    big_endian: bool,
}

fn check_read(
    folder: &Folder,
    whole: &ArrayD<i64>,
    cells: &Decomposition,
    format: Format,
) -> Result<()> {
    let Format { version, fortran, big_endian } = format;
    let (descr, bytes): (_, fn(i64) -> [u8; 8]) =
        if big_endian { (">i8", i64::to_be_bytes) } else { ("<i8", i64::to_le_bytes) };
    let in_file_order = if fortran { whole.t() } else { whole.view() };
    let data = in_file_order.iter().map(|&cell| bytes(cell)).collect_vec();
    let path =
        folder.file("u.npy", &npy(version, descr, fortran, whole.shape(), data.as_flattened()))?;

    let mut u = spread(&ArrayD::<i64>::zeros(whole.shape()), cells)?;
    u.read_npy(&path)?;
    assert!(u.local() == spread(whole, cells)?.local(), "{format:?} {cells:?}");
    let new = DistributedArray::<i64, IxDyn>::from_npy(cells.comm(), &path, HaloBounds::open(1))?;
    assert!(new.shape() == whole.shape() && new.owned() == part(whole, new.owned_ranges()));
    Ok(())
}

#[test]
fn any_decomposition_writes_and_reads_any_layout() {
    on_rank_counts(RANK_COUNTS, ROUTES, |comm| {
        Folder::with(comm, |folder| {
            each_seed(comm, count(5, 400), |rng| {
                let whole = noise_array(rng.u64(..), &random::shape(rng));
                let cells = random::decomposition(comm, whole.shape(), rng)?;
                let format =
                    Format { version: rng.u8(1..=3), fortran: rng.bool(), big_endian: rng.bool() };
                check_write(folder, &whole, &cells)?;
                check_read(folder, &whole, &cells, format)
            })
        })
    });
}

/// Each rank's share of 4.8 MB takes more than one piece, in long rows and in short ones.
#[test]
fn large_arrays_move_in_several_pieces() {
    let whole = ArrayD::from_shape_fn(vec![2, 600_001], |cell| (2 * cell[1] + cell[0]) as i64);
    let tall = whole.t().as_standard_layout().into_owned();
    on_rank_counts(&[2], &[SHARED], |comm| {
        Folder::with(comm, |folder| {
            let rows = Decomposition::with_grid(comm, whole.shape(), &[2, 1])?;
            check_read(
                folder,
                &whole,
                &rows,
                Format { version: 1, fortran: true, big_endian: true },
            )?;
            check_write(folder, &whole, &rows)?;
            let column = [0..600_001 - 9000 * comm.rank(), comm.rank()..comm.rank() + 1];
            check_write(folder, &tall, &Decomposition::from_boxes(comm, tall.shape(), &column)?)
        })
    });
}

#[test]
fn long_rows_of_a_box_go_straight_to_their_places() {
    let whole = noise_array(1, &[3, 2, 4200]);
    let reversed = whole.t().as_standard_layout().into_owned();
    on_ranks(4, |comm| {
        Folder::with(comm, |folder| {
            let format = |fortran| Format { version: 1, fortran, big_endian: fortran };
            let cells = Decomposition::with_grid(comm, whole.shape(), &[1, 2, 2])?;
            check_write(folder, &whole, &cells)?;
            check_read(folder, &whole, &cells, format(false))?;
            let cells = Decomposition::with_grid(comm, reversed.shape(), &[2, 1, 2])?;
            check_read(folder, &reversed, &cells, format(true))
        })
    });
}

#[test]
fn arrays_with_no_cells_or_no_owners() {
    on_ranks(3, |comm| {
        Folder::with(comm, |folder| {
            let (empty, cells) = (ArrayD::zeros(vec![4, 0]), Decomposition::new(comm, &[4, 0])?);
            check_write(folder, &empty, &cells)?;
            check_read(
                folder,
                &empty,
                &cells,
                Format { version: 1, fortran: true, big_endian: true },
            )?;
            let all_holes = Decomposition::from_boxes(comm, &[4, 5], &[0..0, 0..0])?;
            check_write(folder, &noise_array(1, &[4, 5]), &all_holes)
        })
    });
}

#[test]
fn every_element_type_in_both_byte_orders() {
    on_rank_counts(&[1], &[SHARED], |comm| {
        Folder::with(comm, |folder| {
            let (path, bounds) = (folder.path("u.npy"), HaloBounds::default());
            macro_rules! check {
                ($code:literal, $type:ty, $value:expr, $big_endian:expr) => {
                    let [given, written] = if size_of::<$type>() == 1 { ['|'; 2] } else { ['>', NATIVE] };
                    folder.file("u.npy", &npy(1, &format!("{given}{}", $code), false, &[1], $big_endian))?;
                    let read = || DistributedVector::<$type>::from_npy(comm, &path, bounds);
                    let u = read()?;
                    assert_eq!(u.owned()[0], $value);
                    u.write_npy(&path)?;
                    let file = fs::read(&path)?;
                    let (header, data) = split_file(&file);
                    assert!(header.contains(&format!("'{written}{}'", $code)), "{header}");
                    assert_eq!(data, bytes_of::<$type>(&$value));
                    assert_eq!(read()?.owned()[0], $value);
                };
                ($($code:literal: $type:ty = $value:expr),+) => {
                    $(check!($code, $type, $value, &<$type>::to_be_bytes($value));)+
                };
            }
            check!("i1": i8 = -2, "i2": i16 = -300, "i4": i32 = -70_000, "i8": i64 = -1 << 40);
            check!("u1": u8 = 200, "u2": u16 = 300, "u4": u32 = 70_000, "u8": u64 = 1 << 63);
            check!("f4": f32 = 0.1, "f8": f64 = -0.1);
            check!(
                "c8",
                Complex<f32>,
                Complex::new(1.0, -2.0),
                [1.0, -2.0].map(f32::to_be_bytes).as_flattened()
            );
            check!(
                "c16",
                Complex<f64>,
                Complex::new(1.0, -2.0),
                [1.0, -2.0].map(f64::to_be_bytes).as_flattened()
            );
            Ok(())
        })
    });
}

#[test]
fn headers_of_other_writers_and_appended_arrays() {
    let plain = npy(1, "|u1", false, &[3], &[1, 2, 3]);
    let reordered = r#"{"shape":(3,),"fortran_order":False,"descr":"<u1"}"#;
    let long = format!("{reordered}{}", " ".repeat(70_000));
    on_ranks(2, |comm| {
        Folder::with(comm, |folder| {
            for file in [
                with_header(1, reordered, &[1, 2, 3]),
                with_header(2, &long, &[1, 2, 3]),
                [&plain[..], &npy(1, "|u1", false, &[1], &[9])].concat(),
            ] {
                let path = folder.file("ü 1.dat", &file)?;
                let u = DistributedVector::<u8>::from_npy(comm, path, HaloBounds::default())?;
                assert_eq!(u.owned().to_vec(), [&[1, 2][..], &[3]][comm.rank()]);
            }
            Ok(())
        })
    });
}

#[test]
fn a_write_follows_links_and_keeps_permissions() {
    on_ranks(2, |comm| {
        Folder::with(comm, |folder| {
            let mode = |name| fs::metadata(folder.path(name)).map(|file| file.permissions().mode());
            let old = folder.file("old", &[0; 4000])?;
            let usual_mode = mode("old")?;
            folder.prepare(|| {
                fs::set_permissions(&old, fs::Permissions::from_mode(0o640))?;
                symlink("old", folder.path("to old"))?;
                symlink("new", folder.path("to new"))
            })?;
            let u = spread(&ArrayD::from_elem(vec![5], 7u8), &Decomposition::new(comm, &[5])?)?;
            for (link, target) in [("to old", "old"), ("to new", "new")] {
                u.write_npy(folder.path(link))?;
                assert!(folder.path(link).is_symlink());
                assert_eq!(split_file(&fs::read(folder.path(target))?).1, [7; 5]);
            }
            assert_eq!((mode("old")? & 0o777, mode("new")?), (0o640, usual_mode));
            folder.assert_holds_only(&["new", "old", "to new", "to old"])
        })
    });
}
