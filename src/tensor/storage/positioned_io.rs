//! Positioned reads and writes, under their Unix names on every platform.

#[cfg(windows)]
use std::io;
#[cfg(unix)]
pub use std::os::unix::fs::FileExt;

#[cfg(windows)]
pub trait FileExt: std::os::windows::fs::FileExt {
    fn read_exact_at(&self, mut output: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !output.is_empty() {
            let byte_count = self.seek_read(output, offset)?;
            if byte_count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            output = &mut output[byte_count..];
            offset += byte_count as u64;
        }
        Ok(())
    }

    fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
        while !bytes.is_empty() {
            let byte_count = self.seek_write(bytes, offset)?;
            bytes = &bytes[byte_count..];
            offset += byte_count as u64;
        }
        Ok(())
    }
}

#[cfg(windows)]
impl FileExt for std::fs::File {}
